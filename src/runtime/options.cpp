#include "runtime/options.h"

#include "base/check.h"
#include "runtime/device.h"

namespace isobit {
namespace {

thread_local Options in_force;

}  // namespace

OptionsScope::OptionsScope(const Options& changes) : outer_(in_force) {
  require(changes.threads.value_or(1) >= 1, "options: threads must be at least 1, not {}", changes.threads.value_or(1));
  if (changes.fusion) in_force.fusion = changes.fusion;
  if (changes.threads) in_force.threads = changes.threads;
  if (changes.jit) in_force.jit = changes.jit;
  if (changes.stream) in_force.stream = changes.stream;
}

OptionsScope::~OptionsScope() { in_force = outer_; }

const Options& runtime::current_options() { return in_force; }

const std::shared_ptr<runtime::Stream>& runtime::current_stream(const Device& device) {
  const auto& chosen = in_force.stream;
  return chosen && &chosen->impl()->device() == &device ? chosen->impl() : device.default_stream();
}

}  // namespace isobit
