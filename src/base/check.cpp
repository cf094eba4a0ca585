#include "base/check.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>
#include <span>

#include "base/platform.h"
#include "base/text.h"

namespace isobit {
namespace {

struct GivenWarnings {
  std::mutex mutex;
  std::set<std::string> messages;
};

/// It is never destroyed, since a thread may warn during the exit. In a forked child, a locked mutex stays locked.
GivenWarnings& given_warnings() {
  static GivenWarnings* given = [] {
    platform::around_fork(nullptr, nullptr, [] {
      if (!std::unique_lock(given->mutex, std::try_to_lock)) given = new GivenWarnings;
    });
    return new GivenWarnings;
  }();
  return *given;
}

// A fork waits for background work, which may warn. Registering a handler at that time would wait for the fork.
[[maybe_unused]] const GivenWarnings& first_given_warnings = given_warnings();

}  // namespace

std::string to_string(const Shape& shape) {
  // A shape with more axes is a mistake, and the message about it should stay readable.
  constexpr std::size_t most_shown = 64;
  const auto shown = std::span(shape.data(), std::min<std::size_t>(shape.size(), most_shown));
  const std::string sizes = join(shown, ", ", [](std::int64_t size) { return std::to_string(size); });
  return "(" + sizes + (shape.size() == 1 ? ",)" : shape.size() > most_shown ? ", ...)" : ")");
}

std::string detail::format_message(fmt::string_view format, fmt::format_args values) {
  return fmt::vformat(format, values);
}

void warn_once(const std::string& message) {
  GivenWarnings& given = given_warnings();
  const std::scoped_lock lock(given.mutex);
  if (given.messages.insert(message).second) std::fprintf(stderr, "isobit: warning: %s\n", message.c_str());
}

}  // namespace isobit
