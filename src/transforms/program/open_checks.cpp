#include "transforms/program/open_checks.h"

#include <array>
#include <deque>
#include <map>
#include <tuple>
#include <utility>

#include "base/platform.h"
#include "bridge/program.h"
#include "math/indices.h"
#include "runtime/profiler.h"

namespace isobit {
namespace {

constexpr int most_open_checks = 64;
/// A thread that sleeps until an event takes about this long to wake up.
constexpr double seconds_of_spinning = 2e-4;

struct OpenCheck {
  std::string name;
  std::shared_ptr<runtime::Buffer> fault;
  runtime::Device* device;
  std::unique_ptr<driver::Event> done;
};

thread_local std::deque<OpenCheck> open_checks;

void require_no_fault(const OpenCheck& check, runtime::Stream& reader, std::string_view consequence) {
  std::array<uint64_t, 2> words{};
  reader.download(std::as_writable_bytes(std::span(words)), check.fault->memory(), 0);
  if (words[0] != 0) math::IndexedAxis::from_word(words[0]).refuse(check.name, words[1], consequence);
}

void await_oldest_check() try {
  OpenCheck& check = open_checks.front();
  if (check.device->is_lost()) {
    // The check is the parent process's, and a forked child must not call the driver, even to destroy an event.
    std::ignore = check.done.release();
    return open_checks.pop_front();
  }
  const double deadline = runtime::profiler::now() + seconds_of_spinning;
  while (!check.done->is_done() && runtime::profiler::now() < deadline) platform::relax();
  check.done->wait();
  // The check's own stream has later work by now, which a copy would wait for.
  thread_local std::map<runtime::Device*, std::shared_ptr<runtime::Stream>> readers;
  std::shared_ptr<runtime::Stream>& reader = readers[check.device];
  if (reader == nullptr) reader = check.device->create_stream();
  require_no_fault(check, *reader, "; the GPU found that after the call had returned");
  open_checks.pop_front();
} catch (const Error&) {
  open_checks.clear();
  throw;
}

}  // namespace

void transforms::open_check(const std::string& name, std::shared_ptr<runtime::Buffer> fault, runtime::Stream& stream) {
  fault->after_access(stream.mark(), true);
  OpenCheck check{name, std::move(fault), &stream.device(), stream.device().record(stream)};
  if (check.done == nullptr) return require_no_fault(check, stream, "");
  open_checks.push_back(std::move(check));
}

void transforms::limit_open_checks() {
  while (length(open_checks) >= most_open_checks) await_oldest_check();
}

bool bridge::has_open_checks() { return !open_checks.empty(); }

void bridge::await_checks() {
  while (!open_checks.empty()) await_oldest_check();
}

}  // namespace isobit
