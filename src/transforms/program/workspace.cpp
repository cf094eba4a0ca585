#include "transforms/program/workspace.h"

#include <algorithm>
#include <map>
#include <utility>

namespace isobit::transforms {
namespace {

/// Two temporaries then share no line of a GPU's cache.
constexpr int64_t temporary_alignment = 256;

/// The free stretches of a buffer that can grow.
class Holes {
 public:
  int64_t end() const { return end_; }

  /// Takes the smallest hole that fits, or else grows the buffer.
  int64_t take(int64_t bytes) {
    auto best = sizes_.end();
    for (auto hole = sizes_.begin(); hole != sizes_.end(); ++hole) {
      if (hole->second >= bytes && (best == sizes_.end() || hole->second < best->second)) best = hole;
    }
    if (best == sizes_.end()) {
      const bool ends_in_a_hole = !sizes_.empty() && sizes_.rbegin()->first + sizes_.rbegin()->second == end_;
      const int64_t start = ends_in_a_hole ? sizes_.extract(std::prev(sizes_.end())).key() : end_;
      end_ = start + bytes;
      return start;
    }
    const auto [start, size] = *best;
    sizes_.erase(best);
    if (size > bytes) sizes_.emplace(start + bytes, size - bytes);
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    if (const auto next = sizes_.extract(start + bytes)) bytes += next.mapped();
    const auto hole = sizes_.emplace(start, bytes).first;
    if (hole == sizes_.begin()) return;
    if (const auto before = std::prev(hole); before->first + before->second == start) {
      before->second += bytes;
      sizes_.erase(hole);
    }
  }

 private:
  /// By their offsets.
  std::map<int64_t, int64_t> sizes_;
  int64_t end_ = 0;
};

}  // namespace

Workspace plan_workspace(const runtime::Tape& tape, std::span<const int> outer_slots) {
  std::vector<int> last_step(tape.slots.size(), -1);
  for (int step = 0; step < length(tape.entries); ++step) {
    for (const runtime::BufferUse& use : tape.entries[step].launch.buffers) {
      if (tape.slots[use.slot].constant == nullptr) last_step[use.slot] = step;
    }
  }
  for (const int slot : outer_slots) last_step[slot] = -1;

  const auto bytes_of = [&](int slot) {
    return round_up(std::max<int64_t>(tape.slots[slot].bytes, 1), temporary_alignment);
  };
  std::vector<int64_t> offsets(tape.slots.size(), -1);
  Holes holes;
  for (int step = 0; step < length(tape.entries); ++step) {
    const SmallVector<runtime::BufferUse>& uses = tape.entries[step].launch.buffers;
    for (const runtime::BufferUse& use : uses) {
      if (last_step[use.slot] >= 0 && offsets[use.slot] < 0) offsets[use.slot] = holes.take(bytes_of(use.slot));
    }
    for (const runtime::BufferUse& use : uses) {
      if (last_step[use.slot] != step) continue;
      holes.give_back(offsets[use.slot], bytes_of(use.slot));
      last_step[use.slot] = -1;
    }
  }
  return {holes.end(), std::move(offsets)};
}

}  // namespace isobit::transforms
