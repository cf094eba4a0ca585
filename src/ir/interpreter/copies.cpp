#include <cstring>
#include <utility>

#include "ir/interpreter/group.h"

namespace isobit::ir::interpreter {

// The bytes move at once, but count as unwritten until they are waited for.
void Group::copy(Id id, int thread) {
  const Instruction& instruction = kernel_.code[id];
  const auto operand = [&](int position) { return scalar(instruction.operands[position], thread); };
  const int size = itemsize(kernel_.memories[instruction.immediate].dtype);
  const auto piece_of = [&](std::span<std::byte> memory, int64_t index) {
    expect(index >= 0 && index * size % 16 == 0 && index * size + 16 <= std::ssize(memory), id,
           "is out of bounds, or not aligned");
    return memory.subspan(index * size, 16);
  };
  const std::span<std::byte> to = piece_of(memories_[instruction.immediate], operand(0));
  std::ranges::fill(to, std::byte{});
  if (operand(2) != 0) std::ranges::copy(piece_of(memories_[operand(3)], operand(1)), to.begin());
  const auto elements = std::span(accessors_[instruction.immediate]).subspan(operand(0), 16 / size);
  for (Accessors& element : elements) {
    track(id, thread, element);
    element.written = false;
  }
  copies_[thread].pending.push_back({id, elements, copies_[thread].batches});
}

void Group::wait_copies(Copies& copies, int64_t left, int thread) const {
  std::erase_if(copies.pending, [&](const Background& copy) {
    if (copy.batch >= copies.batches - left) return false;
    for (Accessors& element : copy.elements) track(copy.id, thread, element);
    copies.is_fenced = false;
    return true;
  });
}

Group& Group::peer(Id id, int64_t member) {
  expect(member >= 0 && member < kernel_.cluster_size, id, "names a group outside its cluster");
  Group& other = kernel_.cluster_size > 1 ? (*cluster_)[member] : *this;
  expect(other.is_running_, id, "reaches a group that has ended");
  return other;
}

Mbarrier& Group::mbarrier(Id id, int64_t index) {
  const uint64_t memory = kernel_.code[id].immediate;
  expect(index >= 0 && index < kernel_.memories[memory].size, id, "is out of bounds");
  return mbarriers_[{memory, index}];
}

void Group::end_phase_if_complete(Id id, Mbarrier& barrier) {
  const int arrivals = kernel_.memories[kernel_.code[id].immediate].arrivals;
  expect(length(barrier.arrived) <= arrivals, id, "arrives too often");
  if (length(barrier.arrived) < arrivals || barrier.bytes != 0) return;
  ++barrier.ended_phases;
  const Threads arrived = std::exchange(barrier.arrived, {});
  if (std::ranges::any_of(arrived, [&](int thread) { return thread >= 0; })) publish(arrived);
}

void Group::arrive(Id id, const Threads& threads) {
  const std::vector<Id>& operands = kernel_.code[id].operands;
  for (const int thread : threads) {
    if (scalar(operands[1], thread) == 0) continue;
    Group& owner = operands.size() > 3 ? peer(id, scalar(operands[3], thread)) : *this;
    Mbarrier& barrier = owner.mbarrier(id, scalar(operands[0], thread));
    barrier.bytes += scalar(operands[2], thread);
    // A thread that arrives with bytes only speaks for its boxes.
    barrier.arrived.push_back(&owner == this && scalar(operands[2], thread) == 0 ? thread : Accessors::nobody);
    owner.end_phase_if_complete(id, barrier);
  }
  // Whoever can go on now does so at once, which shows an arrival that came too early.
  turns_.yield();
}

void Group::await(Id id, const Threads& threads) {
  const std::vector<Id>& operands = kernel_.code[id].operands;
  for (const int thread : threads) {
    Mbarrier& barrier = mbarrier(id, scalar(operands[0], thread));
    const auto has_ended = [&] { return barrier.ended_phases % 2 != scalar(operands[1], thread); };
    if (!has_ended()) turns_.wait_until(has_ended);
    std::erase_if(barrier.boxes, [&](const Background& box) {
      if (box.batch == barrier.ended_phases) return false;
      std::ranges::fill(box.elements, Accessors{.written = true, .is_fenced = true});
      return true;
    });
  }
}

void Group::copy_box(Id id, int thread) {
  using mma::Panel;
  const Instruction& instruction = kernel_.code[id];
  const mma::TensorMap& map = kernel_.tensor_maps[instruction.box.map];
  const std::span<const uint64_t> sizes = map.sizes(arguments_);
  const std::span<const uint64_t> strides = map.strides(arguments_);
  const auto is_aligned = [](uint64_t number) { return number % Panel::piece == 0; };
  expect(is_aligned(map.offset(arguments_)) && strides[0] == 1 && std::ranges::all_of(strides.subspan(1), is_aligned) &&
             is_aligned(scalar(instruction.operands[2], thread)) && map.lines <= 256,
         id, "has a tensor map or a corner that the hardware refuses");

  std::vector<std::uint16_t> box(map.lines * Panel::side);
  for (int element = 0; element < length(box); ++element) {
    const std::array within{element % Panel::side, element / Panel::side};
    uint64_t position = map.offset(arguments_);
    bool is_inside = true;
    for (int axis = 0; axis < map.rank; ++axis) {
      const uint64_t index = scalar(instruction.operands[2 + axis], thread) + (axis < 2 ? within[axis] : 0);
      is_inside = is_inside && index < sizes[axis];
      position += index * strides[axis];
    }
    if (!is_inside) continue;
    expect(2 * position < memories_[map.memory].size(), id, "is out of bounds");
    std::memcpy(&box[Panel::place(within[1], within[0], false)], &memories_[map.memory][2 * position], 2);
  }

  const int64_t to = scalar(instruction.operands[1], thread);
  expect(to >= 0 && 2 * to % Memory::dynamic_alignment == 0 &&
             to + length(box) <= kernel_.memories[instruction.box.memory].size,
         id, "is out of bounds, or not aligned");
  for (int member = 0; member < (instruction.box.is_multicast ? kernel_.cluster_size : 1); ++member) {
    Group& owner = instruction.box.is_multicast ? peer(id, member) : *this;
    std::memcpy(&owner.memories_[instruction.box.memory][2 * to], box.data(), 2 * box.size());
    const auto elements = std::span(owner.accessors_[instruction.box.memory]).subspan(to, box.size());
    std::ranges::fill(elements, Accessors{});
    Mbarrier& barrier = owner.mbarrier(id, scalar(instruction.operands[0], thread));
    barrier.boxes.push_back({id, elements, barrier.ended_phases});
    barrier.bytes -= 2 * std::ssize(box);
    owner.end_phase_if_complete(id, barrier);
  }
}

void Group::share(Id id, const Instruction& instruction) {
  const int size = kernel_.cluster_size;
  const std::vector<Accessors>& own = accessors_[instruction.immediate];
  for (int thread = 0; thread < length(own); ++thread) {
    Group& other = peer(id, thread % size);
    const int64_t slot = thread - thread % size + group_ % size;
    expect(!std::exchange(other.accessors_[instruction.immediate][slot].written, true), id,
           "fills a memory that is in use");
    const auto word = static_cast<std::uint32_t>(value(instruction.operands[0])[thread]);
    std::memcpy(&other.memories_[instruction.immediate][slot * sizeof word], &word, sizeof word);
  }
  turns_.wait_until([&] { return std::ranges::all_of(own, &Accessors::written); });
}

}  // namespace isobit::ir::interpreter
