#include "transforms/program/batches.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "runtime/device.h"

namespace isobit::transforms {
namespace {

using runtime::BufferUse;
using runtime::Launch;
using runtime::Tape;

/// Starting a launch costs little beside the work of more groups than this, for each multiprocessor.
constexpr int most_groups_each = 16;

/// Each thread looks through the members for its own, and all must fit in the 4 KiB of a kernel's parameters.
int most_members(const Launch& launch) {
  constexpr int most_searched = 32;
  constexpr int most_words = 500;
  return std::min(most_searched, most_words / (length(launch.buffers) + length(launch.arguments) + 1));
}

/// One kernel serves any number of members, since those that are left over get no groups.
Tape::Entry joined(runtime::Device& device, std::span<const Tape::Entry> members) {
  const Launch& model = members[0].launch;
  const int capacity = most_members(model);
  Launch all{.key = model.key + "with members", .group_size = model.group_size, .strategy = model.strategy};
  all.build = [&](const Launch& /*launch*/) {
    ir::Kernel kernel = members[0].kernel.cached->interpreter.kernel();
    kernel.members = capacity;
    return kernel;
  };
  for (int i = 0; i < capacity; ++i) {
    const bool exists = i < length(members);
    const Launch& own = exists ? members[i].launch : model;
    for (const BufferUse& use : own.buffers)
      all.buffers.push_back({use.slot, use.dtype, use.writes, exists ? use.bytes : 0});
    for (const auto [argument, number, dtype] : own.varying) {
      if (exists) all.varying.push_back({length(all.arguments) + argument, number, dtype});
    }
    all.pass_each(own.arguments);
    all.pass(all.groups);
    all.groups += exists ? own.groups : 0;
  }
  runtime::Runnable kernel = device.prepare(all);
  all.build = nullptr;
  return {std::move(kernel), std::move(all)};
}

}  // namespace

void batch_launches(Tape& tape, int first, std::span<const int> outer_slots) {
  if (!tape.device.takes_members() || length(tape.entries) < first + 2) return;
  std::vector<bool> is_outer(tape.slots.size(), false);
  for (const int slot : outer_slots) is_outer[slot] = true;
  const auto may_join = [&](const Launch& launch) {
    return launch.strategy == "map" && launch.groups <= most_groups_each * tape.device.target().multiprocessors &&
           std::ranges::all_of(launch.buffers, [&](const BufferUse& use) { return !use.writes || is_outer[use.slot]; });
  };

  std::vector<std::vector<Tape::Entry>> batches;
  // These have, for each kernel and each slot, the number of the last batch that concerns it.
  std::map<const runtime::CachedKernel*, int> open;
  std::vector<int> last_use(tape.slots.size(), -1);
  std::vector<int> last_write(tape.slots.size(), -1);
  for (Tape::Entry& entry : std::span(tape.entries).subspan(first)) {
    int place = length(batches);
    if (may_join(entry.launch)) {
      int& latest = open.try_emplace(entry.kernel.cached.get(), -1).first->second;
      const auto is_ready = [&](const BufferUse& use) {
        return (use.writes ? last_use : last_write)[use.slot] < latest;
      };
      const bool has_room = latest >= 0 && length(batches[latest]) < most_members(entry.launch);
      if (has_room && std::ranges::all_of(entry.launch.buffers, is_ready)) place = latest;
      latest = place;
    }
    for (const BufferUse& use : entry.launch.buffers) {
      last_use[use.slot] = std::max(last_use[use.slot], place);
      if (use.writes) last_write[use.slot] = place;
    }
    (place < length(batches) ? batches[place] : batches.emplace_back()).push_back(std::move(entry));
  }
  tape.entries.erase(tape.entries.begin() + first, tape.entries.end());
  for (std::vector<Tape::Entry>& batch : batches)
    tape.entries.push_back(batch.size() > 1 ? joined(tape.device, batch) : std::move(batch[0]));
}

}  // namespace isobit::transforms
