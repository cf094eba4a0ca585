#include "runtime/replay/replay.h"

#include <algorithm>
#include <map>
#include <utility>

namespace isobit::runtime {

Replay::Replay(Tape tape, std::vector<int> outer_slots)
    : device_(tape.device),
      slots_(std::move(tape.slots)),
      launches_(device_, std::move(tape.entries), true),
      outer_slots_(std::move(outer_slots)),
      is_written_(slots_.size(), false),
      inner_(device_.create_replay_buffers()),
      inner_numbers_(slots_.size(), -1),
      buffers_(slots_.size(), nullptr) {
  for (const Tape::Entry& entry : entries()) {
    for (const BufferUse& use : entry.launch.buffers) is_written_[use.slot] = is_written_[use.slot] || use.writes;
  }
  for (int slot = 0; slot < length(slots_); ++slot) buffers_[slot] = slots_[slot].constant.get();
  plan_inner();
}

/// Slots of one size share a buffer if their lifetimes do not overlap.
void Replay::plan_inner() {
  std::vector<int> last_step(slots_.size(), -1);
  for (int step = 0; step < length(entries()); ++step) {
    for (const BufferUse& use : entries()[step].launch.buffers) last_step[use.slot] = step;
  }
  for (const int slot : outer_slots_) last_step[slot] = -1;

  // The buffers are sorted by size, and then by the last step that needs them.
  std::multimap<std::pair<int64_t, int>, int> taken;
  for (int step = 0; step < length(entries()); ++step) {
    for (const BufferUse& use : entries()[step].launch.buffers) {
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

void Replay::run(Stream& stream, std::span<const std::shared_ptr<Buffer>> outer, std::span<const Scalar> numbers) {
  launches_.prepare(numbers);
  if (inner_->buffers.size() != inner_bytes_.size()) allocate_inner(stream);
  for (int i = 0; i < length(outer); ++i) buffers_[outer_slots_[i]] = outer[i].get();
  std::vector<Region> regions(slots_.size());
  for (int slot = 0; slot < length(slots_); ++slot) {
    if (buffers_[slot] == nullptr) continue;
    buffers_[slot]->before_access(stream, is_written_[slot]);
    regions[slot] = {buffers_[slot]->memory(), buffers_[slot]->bytes()};
  }
  // The launches before an error are in flight too.
  const auto mark_all = [&](Stream* on) {
    const Mark mark = on->mark();
    for (int slot = 0; slot < length(slots_); ++slot) {
      if (buffers_[slot] != nullptr) buffers_[slot]->after_access(mark, is_written_[slot]);
    }
  };
  const std::unique_ptr<Stream, decltype(mark_all)> whatever_happens(&stream, mark_all);
  launches_.run(stream, regions);
}

}  // namespace isobit::runtime
