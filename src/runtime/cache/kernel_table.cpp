#include "runtime/cache/kernel_table.h"

#include <algorithm>
#include <vector>

namespace isobit::runtime {

std::shared_ptr<Kernel> KernelTable::find(const std::string& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.kernel;
}

std::shared_ptr<Kernel> KernelTable::add(const std::string& key, ir::Kernel code) {
  return entries_.try_emplace(key, Entry{std::make_shared<Kernel>(std::move(code)), ++uses_}).first->second.kernel;
}

void KernelTable::make_room() {
  std::vector<decltype(entries_)::iterator> unheld;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->second.kernel.use_count() == 1) unheld.push_back(entry);
  }
  std::ranges::sort(unheld, {}, [](const auto& entry) { return entry->second.last_use; });
  const std::size_t quarter = limit / 4;
  unheld.resize(std::min(unheld.size(), size() + quarter - limit));
  for (const auto& entry : unheld) entries_.erase(entry);
  full_at_ = size() + quarter;
}

}  // namespace isobit::runtime
