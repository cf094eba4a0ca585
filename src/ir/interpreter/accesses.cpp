#include <cstring>

#include "ir/interpreter/group.h"

namespace isobit::ir::interpreter {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Calls `f` with a value of the C++ type that, copied into a word, extends as `dtype` does.
void with_storage_type(DType dtype, auto f) {
  switch (is_signed(dtype) ? dtype : bits_dtype(dtype)) {
    case int8: return f(std::int8_t{});
    case int16: return f(std::int16_t{});
    case int32: return f(std::int32_t{});
    case uint8: return f(std::uint8_t{});
    case uint16: return f(std::uint16_t{});
    case uint32: return f(std::uint32_t{});
    default: return f(uint64_t{});
  }
}

}  // namespace

int Group::open_lanes(Id guard, int thread, int lanes) {
  if (guard == none) return lanes;
  const int64_t limit = scalar(guard, thread);
  return static_cast<int>(std::clamp<int64_t>(kernel_.type_of(guard).dtype == bool_ ? limit * lanes : limit, 0, lanes));
}

void Group::access(Id id, int thread, Id moved) {
  const Instruction& instruction = kernel_.code[id];
  const Id guard = instruction.operands[guard_operand];
  const std::span<uint64_t> lanes = value(moved, thread);
  const std::span<uint64_t> indices = value(instruction.operands[index_operand], thread);
  if (instruction.op == Opcode::load) std::ranges::fill(lanes, 0);
  if (indices.size() == 1) {
    const int count = open_lanes(guard, thread, length(lanes));
    if (count > 0) move(id, thread, kernel_.type_of(moved), static_cast<int64_t>(indices[0]), lanes.first(count));
    return;
  }
  for (int lane = 0; lane < length(lanes); ++lane) {
    if (guard != none && value(guard, thread)[lane] == 0) continue;
    move(id, thread, kernel_.type_of(moved), static_cast<int64_t>(indices[lane]), lanes.subspan(lane, 1));
  }
}

void Group::move(Id id, int thread, Type type, int64_t index, std::span<uint64_t> lanes) {
  const Instruction& instruction = kernel_.code[id];
  const bool is_store = instruction.op == Opcode::store;
  const int count = length(lanes);
  const Memory& memory = kernel_.memories[instruction.immediate];
  const std::span<std::byte> bytes = memories_[instruction.immediate];
  const Id stride = instruction.operands[stride_operand];
  const int64_t size = itemsize(type.dtype);
  const int64_t step = stride == none ? size : scalar(stride, thread) * size;
  const int64_t first = index * itemsize(memory.dtype);
  const int64_t last = first + (count - 1) * step;
  expect(std::min(first, last) >= 0 && std::max(first, last) + size <= std::ssize(bytes), id, "is out of bounds");
  expect(!instruction.hints.aligned || first % type.bytes() == 0, id, "is not aligned");

  std::byte* base = bytes.data() + first + (memory.space == Memory::Space::local ? thread * bytes.size() : 0);
  if (memory.is_mailbox) return use_mailbox(*reinterpret_cast<uint64_t*>(base), lanes[0], is_store);
  with_storage_type(type.dtype, [&](auto element) {
    for (int lane = 0; lane < count; ++lane) {
      if (is_store) {
        std::memcpy(base + lane * step, &lanes[lane], sizeof element);
      } else {
        std::memcpy(&element, base + lane * step, sizeof element);
        lanes[lane] = static_cast<uint64_t>(+element);
      }
    }
  });
  if (memory.space != Memory::Space::shared) return;
  if (is_store) copies_[thread].is_fenced = false;
  for (int lane = 0; lane < count; ++lane) {
    track(id, thread, accessors_[instruction.immediate][(first + lane * step) / itemsize(memory.dtype)]);
  }
}

void Group::use_mailbox(uint64_t& word, uint64_t& held, bool is_store) {
  // Later groups get a turn before a store, so that they do have to wait for it.
  if (!turns_.is_alone() && (is_store || word == 0)) turns_.yield();
  invariant(is_store || word != 0 || !turns_.is_alone(), "kernel {}: group {} waits for one that has not run",
            kernel_.name, group_);
  is_store ? word = held : held = word;
}

void Group::increase(Id id, int thread) {
  const Instruction& instruction = kernel_.code[id];
  std::vector<Accessors>& elements = accessors_[instruction.immediate];
  const int64_t index = scalar(instruction.operands[0], thread);
  expect(index >= 0 && index < length(elements), id, "is out of bounds");
  Accessors& element = elements[index];
  expect(element.written, id, "reads shared memory that nothing wrote");
  expect(element.reader == Accessors::nobody &&
             (element.writer == Accessors::nobody || element.writer == Accessors::several),
         id, "races with a load or a store");
  element.writer = Accessors::several;
  reinterpret_cast<std::uint32_t*>(memories_[instruction.immediate].data())[index] +=
      scalar(instruction.operands[1], thread);
}

void Group::track(Id id, int thread, Accessors& element) const {
  const auto is_alone = [&](int other) { return other == Accessors::nobody || other == thread; };
  expect(is_alone(element.writer), id, "races with another thread's store");
  if (has_effect(kernel_.code[id].op)) {
    expect(is_alone(element.reader), id, "races with another thread's load");
    element.writer = thread;
    element.written = true;
  } else {
    expect(element.written, id, "reads shared memory that nothing wrote");
    element.reader = is_alone(element.reader) ? thread : Accessors::several;
  }
}

void Group::publish(const Threads& threads) {
  std::vector<char> is_among(kernel_.group_size, 0);
  for (const int thread : threads) {
    if (thread >= 0) is_among[thread] = 1;
  }
  const auto is_done = [&](int accessor) { return accessor < 0 || is_among[accessor] != 0; };
  for (std::vector<Accessors>& memory : accessors_) {
    for (Accessors& element : memory) {
      if (is_done(element.reader)) element.reader = Accessors::nobody;
      if (!is_done(element.writer)) continue;
      if (element.writer >= 0) element.is_fenced = copies_[element.writer].is_fenced;
      element.writer = Accessors::nobody;
    }
  }
}

}  // namespace isobit::ir::interpreter
