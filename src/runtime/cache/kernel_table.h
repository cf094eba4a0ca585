#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "driver/driver.h"
#include "ir/interpreter.h"

namespace isobit::runtime {

struct Compilation;

/// A kernel that a device has built. It can always be interpreted, and has a module once it is compiled.
struct CachedKernel {
  explicit CachedKernel(ir::Kernel code) : interpreter(std::move(code)) {}

  ir::Interpreter interpreter;
  std::unique_ptr<driver::Module> module;
  /// Set from the start of a compile in the background until its result is taken.
  std::shared_ptr<Compilation> compilation;
  /// The rough number of instructions that the interpreter has run for it, and how long that took.
  double interpreted_work = 0;
  double interpreted_seconds = 0;
  uint64_t last_use = 0;
};

/// A device's kernels, by key. A process can map only so many libraries, so the least recently used are unloaded. It is
/// used under the device's lock.
class KernelTable {
 public:
  /// Returns null if there is none.
  std::shared_ptr<CachedKernel> find(const std::string& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second->last_use = ++uses_;
    return found->second;
  }

  std::shared_ptr<CachedKernel> add(const std::string& key, ir::Kernel code) {
    entries_.try_emplace(key, std::make_shared<CachedKernel>(std::move(code)));
    return find(key);
  }

  std::size_t size() const { return entries_.size(); }
  bool is_full() const { return size() >= std::max(limit, full_at_); }

  /// Unloads the oldest quarter, except those that a launch or a trace holds. No kernel may be in flight.
  void make_room() {
    std::vector<decltype(entries_)::iterator> unheld;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->second.use_count() == 1) unheld.push_back(entry);
    }
    std::ranges::sort(unheld, {}, [](const auto& entry) { return entry->second->last_use; });
    const std::size_t quarter = limit / 4;
    unheld.resize(std::min(unheld.size(), size() + quarter - limit));
    for (const auto& entry : unheld) entries_.erase(entry);
    full_at_ = size() + quarter;
  }

  std::size_t limit = 2048;

 private:
  std::unordered_map<std::string, std::shared_ptr<CachedKernel>> entries_;
  uint64_t uses_ = 0;
  /// It is above the limit when traces hold most kernels, so that not every new kernel starts a search.
  std::size_t full_at_ = 0;
};

}  // namespace isobit::runtime
