#include "passes/passes.h"

namespace isobit::passes {
namespace {

using namespace ir;

bool may_make_nan(const Kernel& kernel, const Instruction& instruction) {
  if (!is_float(instruction.type.dtype)) return false;
  if (instruction.op == Opcode::convert) return is_float(kernel.type_of(instruction.operands[0]).dtype);
  return instruction.op >= Opcode::add && instruction.op <= Opcode::max;
}

/// Whether the result shows the bits of the operands, not only their values.
bool passes_bits_on(Opcode op) {
  return op == Opcode::neg || op == Opcode::abs || op == Opcode::select || op == Opcode::exchange ||
         (op >= Opcode::splat && op <= Opcode::read);
}

/// Finds the values in which every NaN comes from arithmetic, and so ought to be canonical.
std::vector<bool> find_computed(const Kernel& kernel) {
  std::vector<bool> computed(kernel.code.size(), true);
  const auto is_computed = [&](Id id) { return computed[id]; };
  for (std::vector<bool> before; before != computed;) {
    before = computed;
    for (Id id = 0; id < length(kernel.code); ++id) {
      const Instruction& instruction = kernel.code[id];
      const Opcode op = instruction.op;
      const DType dtype = instruction.type.dtype;
      if (op == Opcode::write) {
        if (!computed[instruction.operands[1]]) computed[instruction.operands[0]] = false;
      } else if (op == Opcode::mma) {
        for (const Id accumulator : instruction.accumulators()) computed[accumulator] = false;
      } else if (op == Opcode::select || op == Opcode::splat || op == Opcode::variable || op == Opcode::read) {
        const auto sources = std::span(instruction.operands).subspan(op == Opcode::select ? 1 : 0);
        computed[id] = computed[id] && std::ranges::all_of(sources, is_computed);
      } else if (op == Opcode::constant) {
        computed[id] = is_float(dtype) && (instruction.immediate & (sign_bit(dtype) - 1)) <= infinity_bits(dtype);
      } else {
        computed[id] = may_make_nan(kernel, instruction);
      }
    }
  }
  return computed;
}

/// Finds the reads of running totals: variables that an inner loop sets to the results of arithmetic. Their NaNs are
/// made canonical where they are read, which is far less often than they are written.
std::vector<bool> find_reads_of_totals(const Kernel& kernel) {
  const std::vector<bool> computed = find_computed(kernel);
  std::vector<Id> loops(kernel.code.size(), none);
  std::vector<bool> is_total(kernel.code.size(), false);
  std::vector<Id> open{none};
  for (Id id = 0; id < length(kernel.code); ++id) {
    const Instruction& instruction = kernel.code[id];
    if (instruction.op == Opcode::loop || instruction.op == Opcode::if_)
      open.push_back(instruction.op == Opcode::loop ? id : open.back());
    if (instruction.op == Opcode::end) open.pop_back();
    loops[id] = open.back();
    const Id variable = instruction.op == Opcode::write ? instruction.operands[0] : none;
    if (variable != none && computed[variable] && loops[variable] != loops[id]) is_total[variable] = true;
  }
  std::vector<bool> reads(kernel.code.size());
  for (Id id = 0; id < length(kernel.code); ++id)
    reads[id] = kernel.code[id].op == Opcode::read && is_total[kernel.code[id].operands[0]];
  return reads;
}

/// Finds the values whose bits can reach a bitcast or a buffer, other than through a read of a total.
std::vector<bool> find_observed(const Kernel& kernel, const std::vector<bool>& reads_total) {
  std::vector<bool> observed(kernel.code.size(), false);
  std::vector<bool> memories;
  memories.reserve(kernel.memories.size());
  for (const Memory& memory : kernel.memories) memories.push_back(memory.space == Memory::Space::global);

  // Variables and scratch memory carry bits backward in program order, so repeat until nothing changes.
  for (bool changed = true; changed;) {
    changed = false;
    const auto mark = [&](std::vector<bool>& marks, std::size_t which) {
      changed = changed || !marks[which];
      marks[which] = true;
    };
    for (Id id = length(kernel.code) - 1; id >= 0; --id) {
      const Instruction& instruction = kernel.code[id];
      const Opcode op = instruction.op;
      if (op == Opcode::load && observed[id]) mark(memories, instruction.immediate);
      if (op == Opcode::store && memories[instruction.immediate]) mark(observed, instruction.operands[value_operand]);
      if (op == Opcode::write && observed[instruction.operands[0]]) mark(observed, instruction.operands[1]);
      if (op == Opcode::bitcast || (passes_bits_on(op) && observed[id] && !reads_total[id])) {
        for (const Id operand : instruction.operands) mark(observed, operand);
      }
    }
  }
  return observed;
}

}  // namespace

Kernel canonicalize_nans(const Kernel& kernel) {
  const std::vector<bool> reads_total = find_reads_of_totals(kernel);
  const std::vector<bool> observed = find_observed(kernel, reads_total);
  return rewrite(kernel, [&](Builder& builder, Id id, const Instruction& instruction) {
    const DType dtype = instruction.type.dtype;
    if (observed[id] && (instruction.op == Opcode::neg || instruction.op == Opcode::abs)) {
      // A GPU's float negation is arithmetic, which would replace a NaN's bits.
      const Value word = bits({&builder, instruction.operands[0]});
      return bitcast(instruction.op == Opcode::neg ? word ^ sign_bit(dtype) : word & (sign_bit(dtype) - 1), dtype);
    }
    const Value result =
        instruction.op == Opcode::canonical ? Value(&builder, instruction.operands[0]) : builder.append(instruction);
    return observed[id] && (reads_total[id] || may_make_nan(kernel, kernel.code[id])) ? canonical(result) : result;
  });
}

}  // namespace isobit::passes
