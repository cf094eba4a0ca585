#pragma once

#include <optional>
#include <string>

#include "driver/driver.h"
#include "ir/ir.h"
#include "runtime/cache/disk.h"
#include "runtime/selftest/self_test.h"

// The steps of a compile that any thread may take, without a device's lock.
namespace isobit::runtime {

/// What has been found out about a device's compiler.
struct Examination {
  /// See driver::Driver::compiler_identity.
  std::string identity;
  Verdict verdict;

  /// A host uses no compiler whose code fails the self-test.
  void require_sound() const;
};

/// Throws if there is no compiler, or if it cannot build the self-test.
Examination examine_compiler(driver::Driver& driver);

struct Binary {
  std::string bytes;
  bool is_from_cache;
};

/// A kernel's source, with its place in the cache on disk.
class KernelSource {
 public:
  KernelSource(const ir::Kernel& kernel, const Target& target, std::string_view compiler_identity);

  std::optional<Binary> find_binary() const;
  /// Compiles it, unless the cache has it.
  Binary binary(driver::Driver& driver) const;

 private:
  std::string text_;
  CacheEntry entry_;
};

}  // namespace isobit::runtime
