#include "runtime/compiler/binaries.h"

#include <future>
#include <utility>

#include "base/check.h"
#include "base/platform.h"
#include "emit/emit.h"

namespace isobit::runtime {

void Examination::require_sound() const {
  if (!verdict.is_sound())
    fail<DeviceError>("the C compiler's code {}; set ISOBIT_CC to another compiler", verdict.describe());
}

Examination examine_compiler(driver::Driver& driver) {
  std::string identity = driver.compiler_identity();
  Verdict verdict = self_test(driver, identity, Recall::allowed);
  return {std::move(identity), std::move(verdict)};
}

KernelSource::KernelSource(const ir::Kernel& kernel, const Target& target, std::string_view compiler_identity)
    : text_(emit::source({kernel}, target)), entry_("kernels", compiler_identity, text_) {}

std::optional<Binary> KernelSource::find_binary() const {
  std::optional<std::string> bytes = entry_.read();
  if (!bytes) return std::nullopt;
  return Binary{*std::move(bytes), true};
}

Binary KernelSource::binary(driver::Driver& driver) const {
  if (std::optional<Binary> found = find_binary()) return *std::move(found);
  // A GPU's compiler runs in this process, and its recursion needs as much stack as a main thread has.
  constexpr int64_t compiler_stack_bytes = 4 << 20;
  const bool needs_thread = !driver.info().is_host && platform::stack_left() < compiler_stack_bytes;
  std::string bytes = std::async(needs_thread ? std::launch::async : std::launch::deferred, [&] {
                        return driver.compile(text_);
                      }).get();
  entry_.write(bytes);
  return {std::move(bytes), false};
}

}  // namespace isobit::runtime
