#include "transforms/program/repeats.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/key.h"

namespace isobit::transforms {
namespace {

using runtime::BufferUse;
using runtime::Tape;

/// A temporary that is used again lives longer, which costs too much memory if it is large.
constexpr int64_t largest_kept_bytes = 1 << 20;

/// Launches with equal keys make the same values, so long as what they read has not changed between them.
std::string key_of(const Tape& tape, const Tape::Entry& entry) {
  const runtime::Launch& launch = entry.launch;
  std::string key;
  append_key(key, entry.kernel.cached.get(), launch.groups, launch.arguments, launch.varying);
  for (const BufferUse& use : launch.buffers) append_key(key, use.writes ? tape.slots[use.slot].bytes : use.slot);
  return key;
}

}  // namespace

void drop_repeated_launches(Tape& tape, int first, std::span<const int> outer_slots) {
  std::vector<int> writes(tape.slots.size(), 0);
  std::vector<int> last_write(tape.slots.size(), -1);
  for (int step = 0; step < length(tape.entries); ++step) {
    for (const BufferUse& use : tape.entries[step].launch.buffers) {
      if (!use.writes) continue;
      ++writes[use.slot];
      last_write[use.slot] = step;
    }
  }
  // The caller uses these too.
  for (const int slot : outer_slots) ++writes[slot];

  std::vector<int> renamed(tape.slots.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  std::unordered_map<std::string, int> earlier;
  int kept = first;
  for (int step = first; step < length(tape.entries); ++step) {
    runtime::Launch& launch = tape.entries[step].launch;
    for (BufferUse& use : launch.buffers) use.slot = renamed[use.slot];
    const auto never_changes = [&](const BufferUse& use) {
      if (!use.writes) return last_write[use.slot] < step;
      return writes[use.slot] == 1 && tape.slots[use.slot].bytes <= largest_kept_bytes;
    };
    if (std::ranges::all_of(launch.buffers, never_changes)) {
      if (const auto [found, is_new] = earlier.try_emplace(key_of(tape, tape.entries[step]), kept); !is_new) {
        for (int i = 0; i < length(launch.buffers); ++i)
          renamed[launch.buffers[i].slot] = tape.entries[found->second].launch.buffers[i].slot;
        continue;
      }
    }
    if (kept != step) tape.entries[kept] = std::move(tape.entries[step]);
    ++kept;
  }
  tape.entries.erase(tape.entries.begin() + kept, tape.entries.end());
}

}  // namespace isobit::transforms
