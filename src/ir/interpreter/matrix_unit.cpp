#include <cstring>

#include "ir/interpreter/group.h"

namespace isobit::ir::interpreter {

void Group::load_matrices(Id id, int first) {
  constexpr int side = 8;
  const Instruction& instruction = kernel_.code[id];
  const std::span<const std::byte> memory = memories_[instruction.immediate];
  const int size = itemsize(kernel_.memories[instruction.immediate].dtype);
  const bool transposes = scalar(instruction.operands[1], first) != 0;
  for (int matrix = 0; matrix < instruction.type.lanes; ++matrix) {
    std::array<std::array<std::uint16_t, side>, side> rows{};
    for (int row = 0; row < side; ++row) {
      const int giver = first + side * matrix + row;
      const int64_t byte = scalar(instruction.operands[0], giver) * size;
      expect(byte >= 0 && byte % 16 == 0 && byte + 16 <= std::ssize(memory), id, "is out of bounds, or not aligned");
      std::memcpy(rows[row].data(), &memory[byte], 16);
      for (int column = 0; column < side; ++column)
        track(id, giver, accessors_[instruction.immediate][(byte + 2 * column) / size]);
    }
    const auto at = [&](int row, int column) -> uint64_t { return transposes ? rows[column][row] : rows[row][column]; };
    for (int lane = 0; lane < side * side / 2; ++lane)
      value(id, first + lane)[matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
  }
}

/// Gives A (for `which` = 0) or B of the team that starts at thread `first`, as `lines` rows along k.
std::vector<double> Group::mma_operand(Id id, int which, int first, int lines) {
  const Instruction& instruction = kernel_.code[id];
  const mma::Instruction& row = *instruction.mma.instruction;
  const mma::Fragment& fragment = which == 0 ? row.a : row.b;
  const auto registers = std::span(instruction.operands).subspan(which * row.operand_count(row.a));
  const int depth = row.shape.k;
  std::vector<double> matrix(lines * depth);
  for (int i = 0; i < length(matrix); ++i) {
    if (fragment.is_shared) {
      const int place =
          mma::Panel::place(i / depth, instruction.mma.first_k + i % depth, instruction.mma.is_across[which]);
      matrix[i] = decode_float(read_panel(id, scalar(registers[0], first), place), row.dtype);
      continue;
    }
    const int number = i / row.threads;
    const mma::Index at = fragment.at(i % row.threads, number);
    const uint64_t word = value(registers[row.is_packed(fragment) ? number / 2 : number])[first + i % row.threads];
    matrix[(at.m + at.n) * depth + at.k] =
        decode_float(row.is_packed(fragment) ? word >> (number % 2 * 16) & 0xffff : word, row.dtype);
  }
  return matrix;
}

std::uint16_t Group::read_panel(Id id, int64_t start, int place) {
  const uint64_t memory = kernel_.code[id].immediate;
  const int size = itemsize(kernel_.memories[memory].dtype);
  const int64_t byte = start * size + 2 * place;
  expect(start >= 0 && start * size % Memory::dynamic_alignment == 0 && byte < std::ssize(memories_[memory]), id,
         "is out of bounds, or not aligned");
  track_together(panel_reads_.back().emplace_back(Background{id, {&accessors_[memory][byte / size], 1}}));
  return *reinterpret_cast<const std::uint16_t*>(&memories_[memory][byte]);
}

void Group::multiply(Id id, int first) {
  const MmaAttributes& attributes = kernel_.code[id].mma;
  const mma::Instruction& row = *attributes.instruction;
  const std::span<const Id> accumulators = kernel_.code[id].accumulators();
  const DType dtype = widened(row.dtype);
  const int rows = std::min(row.shape.m, attributes.rows);
  // The hardware reads the other rows too.
  expect(!row.a.is_shared || 2 * mma::Panel::side * mma::Panel::side <=
                                 std::ssize(memories_[kernel_.code[id].immediate]) -
                                     scalar(kernel_.code[id].operands[0], first) *
                                         itemsize(kernel_.memories[kernel_.code[id].immediate].dtype),
         id, "is out of bounds");
  const std::vector<double> a = mma_operand(id, 0, first, rows);
  const std::vector<double> b = mma_operand(id, 1, first, row.n_with(length(accumulators)));
  for (int number = 0; number < length(accumulators); ++number) {
    expect(is_handed_over_[accumulators[number]] == row.is_async(), id, "has no fence before it");
    for (int thread = 0; thread < row.threads; ++thread) {
      const auto [m, n, k] = row.c.at(thread, number);
      uint64_t& bits = value(accumulators[number])[first + thread];
      expect(!attributes.starts_from_zero || bits == 0, id, "does not start from zero");
      bits = m >= rows
                 ? nan_bits(dtype)
                 : encode_float(row.multiply_add(&a[m * row.shape.k], &b[n * row.shape.k], decode_float(bits, dtype)),
                                dtype);
    }
  }
}

// A wait reads the panels again, as the hardware may at any time until then.
void Group::order_mmas(const Instruction& instruction) {
  for (const Id accumulator : instruction.operands) is_handed_over_[accumulator] = instruction.op == Opcode::fence_mmas;
  if (instruction.op == Opcode::commit_mmas) panel_reads_.emplace_back();
  if (instruction.op != Opcode::wait_mmas) return;
  invariant(panel_reads_.back().empty(), "kernel {}: waits for an mma that it has not committed", kernel_.name);
  for (; panel_reads_.size() > instruction.immediate + 1; panel_reads_.erase(panel_reads_.begin())) {
    for (const Background& read : panel_reads_.front()) track_together(read);
  }
}

void Group::track_together(const Background& read) const {
  Accessors& element = read.elements[0];
  expect(element.written && element.writer == Accessors::nobody, read.id, "races with a copy or a store");
  expect(element.is_fenced, read.id, "reads a store that no fence_stores has followed");
  element.reader = Accessors::several;
}

}  // namespace isobit::ir::interpreter
