#include "base/background.h"

#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#endif

#include <cstdlib>

#include "base/interrupts.h"
#include "base/platform.h"

namespace isobit::platform {
namespace {

thread_local const BackgroundWork* background_work = nullptr;

#ifdef __APPLE__
char** whole_environment() { return *_NSGetEnviron(); }
#else
char** whole_environment() { return environ; }
#endif

const char* find_setting(const Environment& settings, const std::string& start) {
  for (const std::string& setting : settings) {
    if (setting.starts_with(start)) return setting.c_str() + start.size();
  }
  return nullptr;
}

}  // namespace

Environment copy_environment() {
  if (background_work != nullptr) return background_work->environment();
  Environment settings;
  for (char* const* setting = whole_environment(); setting != nullptr && *setting != nullptr; ++setting)
    settings.emplace_back(*setting);
  return settings;
}

std::optional<std::string> environment(const char* name) {
  const char* value = background_work != nullptr ? find_setting(background_work->environment(), name + std::string("="))
                                                 : std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

BackgroundWork::BackgroundWork(const Environment& environment, std::shared_mutex& fork_guard,
                               const std::atomic<bool>& is_cancelled)
    : environment_(environment), fork_guard_(fork_guard), is_cancelled_(is_cancelled) {
  fork_guard_.lock_shared();
  background_work = this;
}

BackgroundWork::~BackgroundWork() {
  background_work = nullptr;
  fork_guard_.unlock_shared();
}

const BackgroundWork* BackgroundWork::current() { return background_work; }

void BackgroundWork::resume() const {
  fork_guard_.lock_shared();
  if (is_cancelled_) throw interrupts::Interrupted();
}

}  // namespace isobit::platform
