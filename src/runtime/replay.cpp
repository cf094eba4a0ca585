#include "runtime/replay.h"

#include <algorithm>
#include <map>
#include <utility>

#include "isobit/small_vector.h"
#include "runtime/counters.h"
#include "runtime/device.h"
#include "runtime/options.h"
#include "runtime/profiler.h"

namespace isobit::runtime {

Replay::Replay(Tape tape, std::vector<int> outer_slots)
    : device_(tape.device),
      slots_(std::move(tape.slots)),
      entries_(std::move(tape.entries)),
      outer_slots_(std::move(outer_slots)),
      is_written_(slots_.size(), false),
      buffers_(slots_.size(), nullptr),
      sequence_(entries_.size() > 1 ? device_.create_sequence() : nullptr),
      set_(entries_.size()) {
  for (const Tape::Entry& entry : entries_) {
    for (const Tape::Use& use : entry.uses) is_written_[use.slot] = is_written_[use.slot] || use.writes;
  }
  for (int slot = 0; slot < length(slots_); ++slot) buffers_[slot] = slots_[slot].constant.get();
  allocate_inner();
}

/// Slots of one size share a buffer where their launches do not overlap.
void Replay::allocate_inner() {
  std::vector<int> last_step(slots_.size(), -1);
  for (int step = 0; step < length(entries_); ++step) {
    for (const Tape::Use& use : entries_[step].uses) last_step[use.slot] = step;
  }
  for (const int slot : outer_slots_) last_step[slot] = -1;

  // By size, and then by the last step that needs it.
  std::multimap<std::pair<int64_t, int>, Buffer*> taken;
  for (int step = 0; step < length(entries_); ++step) {
    for (const Tape::Use& use : entries_[step].uses) {
      if (buffers_[use.slot] != nullptr || last_step[use.slot] < 0) continue;
      const int64_t size = bytes(use.slot);
      const auto first_free = taken.lower_bound({size, 0});
      const bool reuses = first_free != taken.end() && first_free->first < std::pair(size, step);
      buffers_[use.slot] = reuses ? taken.extract(first_free).mapped()
                                  : inner_.emplace_back(device_.allocate(size, *current_stream(device_))).get();
      taken.emplace(std::pair(size, last_step[use.slot]), buffers_[use.slot]);
    }
  }
}

void Replay::run(Stream& stream, std::span<const std::shared_ptr<Buffer>> outer) {
  device_.require_usable();
  for (int i = 0; i < length(outer); ++i) buffers_[outer_slots_[i]] = outer[i].get();
  // A profile times each launch.
  if (sequence_ == nullptr || profiler::is_on()) return run_one_by_one(stream);

  for (int step = 0; step < length(entries_); ++step) set_step(step);
  const auto for_each_buffer = [&](auto visit) {
    for (int slot = 0; slot < length(slots_); ++slot) {
      if (buffers_[slot] != nullptr) visit(*buffers_[slot], is_written_[slot]);
    }
  };
  for_each_buffer([&](Buffer& buffer, bool writes) { buffer.before_access(stream, writes); });
  sequence_->run(stream.queue());
  counters.launches += length(entries_);
  const Mark mark = stream.mark();
  for_each_buffer([&](Buffer& buffer, bool writes) { buffer.after_access(mark, writes); });
}

void Replay::run_one_by_one(Stream& stream) const {
  for (const Tape::Entry& entry : entries_) {
    SmallVector<BufferUse> uses;
    for (const Tape::Use& use : entry.uses) uses.push_back({buffers_[use.slot], use.writes, use.bytes});
    entry.kernel.launch(stream, entry.groups, uses, entry.words);
  }
}

void Replay::set_step(int step) {
  const Tape::Entry& entry = entries_[step];
  const auto memory_of = [&](const Tape::Use& use) { return buffers_[use.slot]->memory(); };
  if (!set_[step].empty() && std::ranges::equal(set_[step], entry.uses, {}, {}, memory_of)) return;
  std::vector<driver::Memory> memories(entry.uses.size());
  std::ranges::transform(entry.uses, memories.begin(), memory_of);
  sequence_->set(step, *entry.kernel.module,
                 {nullptr, entry.groups, entry.kernel.group_size(), memories, entry.words, 1});
  set_[step] = std::move(memories);
}

}  // namespace isobit::runtime
