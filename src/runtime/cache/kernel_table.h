#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "driver/driver.h"
#include "ir/interpreter.h"

namespace isobit::runtime {

/// A kernel on one device, in the tiers that it has reached.
struct Kernel {
  explicit Kernel(ir::Kernel code) : interpreter(std::move(code)) {}

  ir::Interpreter interpreter;
  std::unique_ptr<driver::Module> module;
  /// Roughly, in instructions run.
  double interpreted_work = 0;
};

/// A device's kernels, by key. A process can map only so many libraries, so those that have long been unused make way.
/// It is used under the device's lock.
class KernelTable {
 public:
  /// Null if there is none.
  std::shared_ptr<Kernel> find(const std::string& key);
  std::shared_ptr<Kernel> add(const std::string& key, ir::Kernel code);

  std::size_t size() const { return entries_.size(); }
  bool is_full() const { return size() >= std::max(limit, full_at_); }
  /// Unloads the oldest quarter, but for those that a launch or a trace holds. None may be in flight.
  void make_room();

  std::size_t limit = 2048;

 private:
  struct Entry {
    std::shared_ptr<Kernel> kernel;
    uint64_t last_use;
  };

  std::unordered_map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
  /// Past the limit if traces hold most kernels, so that not every new one starts a search.
  std::size_t full_at_ = 0;
};

}  // namespace isobit::runtime
