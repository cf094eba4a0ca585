#include "runtime/replay/replay.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/threads.h"
#include "runtime/profiler.h"

namespace isobit::runtime {

Replay::Replay(Tape tape, std::vector<int> outer_slots, int urgent_slot)
    : device_(tape.device),
      slots_(std::move(tape.slots)),
      entries_(std::move(tape.entries)),
      outer_slots_(std::move(outer_slots)),
      is_written_(slots_.size(), false),
      inner_(device_.create_replay_buffers()),
      inner_numbers_(slots_.size(), -1),
      buffers_(slots_.size(), nullptr),
      set_(entries_.size()) {
  for (const Tape::Entry& entry : entries_) {
    for (const BufferUse& use : entry.launch.buffers) is_written_[use.slot] = is_written_[use.slot] || use.writes;
    if (device_.is_host()) stack_bytes_ = std::max(stack_bytes_, entry.kernel.stack_bytes());
  }
  for (int slot = 0; slot < length(slots_); ++slot) buffers_[slot] = slots_[slot].constant.get();
  const int urgent = urgent_slot >= 0 ? move_urgent_first(urgent_slot) : 0;
  parts_ = {Part{0, urgent}, Part{urgent, length(entries_)}};
  for (Part& part : parts_) part.sequence = part.last - part.first > 1 ? device_.create_sequence() : nullptr;
  plan_inner();
}

/// A launch stays before each later one that uses one of its slots, unless both only read it.
int Replay::move_urgent_first(int urgent_slot) {
  std::vector<bool> is_used_later(slots_.size(), false);
  std::vector<bool> is_written_later(slots_.size(), false);
  is_used_later[urgent_slot] = true;
  const auto conflicts = [&](const BufferUse& use) {
    return (use.writes ? is_used_later : is_written_later)[use.slot];
  };
  std::vector<Tape::Entry> urgent;
  std::vector<Tape::Entry> others;
  for (int step = length(entries_) - 1; step >= 0; --step) {
    Tape::Entry& entry = entries_[step];
    if (std::ranges::none_of(entry.launch.buffers, conflicts)) {
      others.push_back(std::move(entry));
      continue;
    }
    for (const BufferUse& use : entry.launch.buffers) {
      is_used_later[use.slot] = true;
      if (use.writes) is_written_later[use.slot] = true;
    }
    urgent.push_back(std::move(entry));
  }
  std::ranges::move(urgent, std::ranges::move(others, entries_.rbegin()).out);
  return length(urgent);
}

/// Slots of one size share a buffer if their lifetimes do not overlap.
void Replay::plan_inner() {
  std::vector<int> last_step(slots_.size(), -1);
  for (int step = 0; step < length(entries_); ++step) {
    for (const BufferUse& use : entries_[step].launch.buffers) last_step[use.slot] = step;
  }
  for (const int slot : outer_slots_) last_step[slot] = -1;

  // The buffers are sorted by size, and then by the last step that needs them.
  std::multimap<std::pair<int64_t, int>, int> taken;
  for (int step = 0; step < length(entries_); ++step) {
    for (const BufferUse& use : entries_[step].launch.buffers) {
      int& number = inner_numbers_[use.slot];
      if (number >= 0 || buffers_[use.slot] != nullptr || last_step[use.slot] < 0) continue;
      const int64_t size = bytes(use.slot);
      const auto first_free = taken.lower_bound({size, 0});
      const bool reuses = first_free != taken.end() && first_free->first < std::pair(size, step);
      number = reuses ? taken.extract(first_free).mapped() : length(inner_bytes_);
      if (!reuses) inner_bytes_.push_back(size);
      taken.emplace(std::pair(size, last_step[use.slot]), number);
    }
  }
}

void Replay::allocate_inner(const Stream& stream) {
  std::vector<std::shared_ptr<Buffer>> made;
  made.reserve(inner_bytes_.size());
  for (const int64_t size : inner_bytes_) made.push_back(device_.allocate(size, stream));
  for (int slot = 0; slot < length(slots_); ++slot) {
    if (inner_numbers_[slot] >= 0) buffers_[slot] = made[inner_numbers_[slot]].get();
  }
  inner_->buffers = std::move(made);
}

void Replay::run(Stream& stream, std::span<const std::shared_ptr<Buffer>> outer, const std::function<void()>& between) {
  device_.require_usable();
  require_stack(stack_bytes_);
  if (inner_->buffers.size() != inner_bytes_.size()) allocate_inner(stream);
  const std::unique_ptr<bool, void (*)(bool*)> in_use(&inner_->are_in_use, [](bool* flag) { *flag = false; });
  *in_use = true;
  for (int i = 0; i < length(outer); ++i) buffers_[outer_slots_[i]] = outer[i].get();
  // Both parts are set up now, while the device may still be busy. After a wait between them, it would sit idle.
  for (const Part& part : parts_) {
    for (int step = part.first; part.sequence != nullptr && step < part.last; ++step) set_step(part, step);
  }
  run_part(parts_[0], stream);
  between();
  run_part(parts_[1], stream);
}

void Replay::run_part(const Part& part, Stream& stream) const {
  // A profile times each launch.
  if (part.sequence == nullptr || profiler::is_on()) {
    for (int step = part.first; step < part.last; ++step)
      entries_[step].kernel.start(stream, entries_[step].launch, buffers_);
    return;
  }
  const auto for_each_buffer = [&](auto visit) {
    for (int slot = 0; slot < length(slots_); ++slot) {
      if (buffers_[slot] != nullptr) visit(*buffers_[slot], is_written_[slot]);
    }
  };
  for_each_buffer([&](Buffer& buffer, bool writes) { buffer.before_access(stream, writes); });
  part.sequence->run(stream.queue());
  counters.launches += part.last - part.first;
  const Mark mark = stream.mark();
  for_each_buffer([&](Buffer& buffer, bool writes) { buffer.after_access(mark, writes); });
}

void Replay::set_step(const Part& part, int step) {
  const Tape::Entry& entry = entries_[step];
  const auto memory_of = [&](const BufferUse& use) { return buffers_[use.slot]->memory(); };
  if (!set_[step].empty() && std::ranges::equal(set_[step], entry.launch.buffers, {}, {}, memory_of)) return;
  std::vector<driver::Memory> memories(entry.launch.buffers.size());
  std::ranges::transform(entry.launch.buffers, memories.begin(), memory_of);
  part.sequence->set(step - part.first, *entry.kernel.module,
                     {nullptr, entry.launch.groups, entry.launch.group_size, memories, entry.launch.arguments, 1});
  set_[step] = std::move(memories);
}

}  // namespace isobit::runtime
