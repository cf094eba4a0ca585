#include "base/check.h"
#include "passes/passes.h"

namespace isobit::passes {

using namespace ir;

Kernel hide_float64(const Kernel& kernel) {
  const auto hide = [](DType& dtype) { dtype = dtype == float64 ? uint64 : dtype; };
  const auto is_float64 = [&](Id id) { return id != none && kernel.type_of(id).dtype == float64; };
  Kernel hidden = kernel;
  for (Memory& memory : hidden.memories) hide(memory.dtype);
  for (Instruction& instruction : hidden.code) {
    const Opcode op = instruction.op;
    const bool keeps_bits = op == Opcode::select || op == Opcode::bitcast || op == Opcode::number_bits;
    const bool computes = (is_lanewise(op) && !keeps_bits) || op == Opcode::mma;
    require<TypeError>(
        !computes || (instruction.type.dtype != float64 && std::ranges::none_of(instruction.operands, is_float64)),
        "{}: computes in float64, which the device lacks; use float32, or another device (a Python float that changes "
        "in a kernel's loop is a float64: start it as `ib.astype(0, ib.float32)`)",
        kernel.name);
    hide(instruction.type.dtype);
  }
  return hidden;
}

}  // namespace isobit::passes
