#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "driver/driver.h"
#include "ir/interpreter.h"

namespace isobit::runtime {

/// A kernel that a device has built. It can always be interpreted, and has a module once it is compiled.
struct Kernel {
  explicit Kernel(ir::Kernel code) : interpreter(std::move(code)) {}

  ir::Interpreter interpreter;
  std::unique_ptr<driver::Module> module;
  /// The rough number of instructions that the interpreter has run for it.
  double interpreted_work = 0;
};

/// A device's kernels, by key. A process can map only so many libraries, so the least recently used are unloaded. It is
/// used under the device's lock.
class KernelTable {
 public:
  /// Returns null if there is none.
  std::shared_ptr<Kernel> find(const std::string& key);
  std::shared_ptr<Kernel> add(const std::string& key, ir::Kernel code);

  std::size_t size() const { return entries_.size(); }
  bool is_full() const { return size() >= std::max(limit, full_at_); }
  /// Unloads the oldest quarter, except those that a launch or a trace holds. No kernel may be in flight.
  void make_room();

  std::size_t limit = 2048;

 private:
  struct Entry {
    std::shared_ptr<Kernel> kernel;
    uint64_t last_use;
  };

  std::unordered_map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
  /// It is above the limit when traces hold most kernels, so that not every new kernel starts a search.
  std::size_t full_at_ = 0;
};

}  // namespace isobit::runtime
