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

/// Finds the values whose bits can reach a bitcast or a buffer.
std::vector<bool> find_observed(const Kernel& kernel) {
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
      if (op == Opcode::bitcast || (passes_bits_on(op) && observed[id])) {
        for (const Id operand : instruction.operands) mark(observed, operand);
      }
    }
  }
  return observed;
}

}  // namespace

Kernel canonicalize_nans(const Kernel& kernel) {
  const std::vector<bool> observed = find_observed(kernel);
  return rewrite(kernel, [&](Builder& builder, Id id, const Instruction& instruction) {
    const DType dtype = instruction.type.dtype;
    if (observed[id] && (instruction.op == Opcode::neg || instruction.op == Opcode::abs)) {
      // A GPU's float negation is arithmetic, which would replace a NaN's bits.
      const Value word = bits({&builder, instruction.operands[0]});
      return bitcast(instruction.op == Opcode::neg ? word ^ sign_bit(dtype) : word & (sign_bit(dtype) - 1), dtype);
    }
    const Value result =
        instruction.op == Opcode::canonical ? Value(&builder, instruction.operands[0]) : builder.append(instruction);
    return observed[id] && may_make_nan(kernel, kernel.code[id]) ? canonical(result) : result;
  });
}

}  // namespace isobit::passes
