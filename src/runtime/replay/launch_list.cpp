#include "runtime/replay/launch_list.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/interrupts.h"
#include "base/threads.h"
#include "runtime/compiler/compiler.h"
#include "runtime/profiler.h"

namespace isobit::runtime {
namespace {

/// All that may differ between two runs of a launch.
SmallVector<uint64_t> varying_part(const Launch& launch, std::span<const Region> slots) {
  SmallVector<uint64_t> words;
  for (const BufferUse& use : launch.buffers) words.push_back(std::bit_cast<uint64_t>(slots[use.slot].memory));
  for (const VaryingArgument& each : launch.varying) words.push_back(launch.arguments[each.argument]);
  return words;
}

}  // namespace

LaunchList::LaunchList(Device& device, std::vector<Tape::Entry> entries, bool wants_sequence)
    : device_(device),
      entries_(std::move(entries)),
      sequence_(wants_sequence && entries_.size() > 1 ? device.create_sequence() : nullptr) {
  for (Tape::Entry& entry : entries_) std::string().swap(entry.launch.key);
}

void LaunchList::prepare(std::span<const Scalar> numbers) {
  device_.require_usable();
  SmallVector<Compiler::Use> uses;
  for (auto& [kernel, launch] : entries_) {
    for (const auto [argument, number, dtype] : launch.varying)
      launch.arguments[argument] = encode("compile", numbers[number], dtype);
    // A host may interpret a kernel at first, and its options may change.
    if (device_.is_host() || kernel.module == nullptr) uses.push_back({&kernel, &launch});
  }
  if (!uses.empty()) device_.compiler().prepare(uses);
}

void LaunchList::run(Stream& stream, std::span<const Region> slots) {
  // A profile times each launch. And a sequence takes longer to make than to run, so a first run has none.
  if (sequence_ != nullptr && !profiler::is_on() && std::exchange(has_run_, true)) return run_sequence(stream, slots);
  for (const auto& [kernel, launch] : entries_) {
    interrupts::check();
    SmallVector<Region> regions;
    for (const BufferUse& use : launch.buffers) regions.push_back(slots[use.slot]);
    kernel.dispatch(stream, launch, regions);
  }
}

void LaunchList::run_sequence(Stream& stream, std::span<const Region> slots) {
  in_sequence_.resize(entries_.size());
  for (int step = 0; step < length(entries_); ++step) {
    const auto& [kernel, launch] = entries_[step];
    SmallVector<uint64_t> words = varying_part(launch, slots);
    if (words == in_sequence_[step]) continue;
    SmallVector<driver::Memory> memories;
    for (const BufferUse& use : launch.buffers) memories.push_back(slots[use.slot].memory);
    sequence_->set(step, *kernel.module, {nullptr, launch.groups, launch.group_size, memories, launch.arguments, 1});
    in_sequence_[step] = std::move(words);
  }
  sequence_->run(stream.queue());
  counters.launches += length(entries_);
}

}  // namespace isobit::runtime
