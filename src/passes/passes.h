#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "ir/builder.h"

// Passes turn a kernel into one that a C-family compiler runs with the same bits. After them, float arithmetic may
// give any NaN, as hardware does.
namespace isobit::passes {

/// What a target's language can express.
struct Abilities {
  /// The size of the vectors that it computes on. With 0, vectors remain only as wide loads and stores.
  int register_bytes;
  bool has_float64;
  /// Whether it has an optional instruction: canonical, min, max, mul_halves, a 16-bit float conversion or an exchange.
  std::function<bool(const ir::Kernel&, const ir::Instruction&)> has;
};

/// Runs every pass, in order.
ir::Kernel lower(const ir::Kernel& kernel, const Abilities& abilities);

/// Leaves `canonical` wherever the bits of a NaN that arithmetic made can be seen, and nowhere else.
ir::Kernel canonicalize_nans(const ir::Kernel& kernel);

/// Splits vectors into those that fit a register, or into scalars.
ir::Kernel split_vectors(const ir::Kernel& kernel, const Abilities& abilities);

/// Builds the optional instructions that the target lacks out of those that every target has.
ir::Kernel expand_optional(const ir::Kernel& kernel, const Abilities& abilities);

/// Makes each float64 a uint64, for a target that has none. Throws TypeError if the kernel does more than move them.
ir::Kernel hide_float64(const ir::Kernel& kernel);

ir::Kernel remove_dead_code(const ir::Kernel& kernel);

/// A kernel with the same name, arguments and memories, and no code.
inline ir::Kernel outline_of(const ir::Kernel& kernel) {
  return {kernel.name,         kernel.group_size,  kernel.argument_count, kernel.memories, {}, kernel.resident_groups,
          kernel.cluster_size, kernel.tensor_maps, kernel.starts_early,   kernel.members};
}

/// Rebuilds a kernel in order. `replace(builder, old id, instruction)` gets each instruction with its operands already
/// renamed, appends whatever should stand for it, and returns that value.
ir::Kernel rewrite(const ir::Kernel& kernel, auto replace) {
  ir::Builder builder(outline_of(kernel));
  std::vector<ir::Id> renamed(kernel.code.size());
  for (ir::Id id = 0; id < length(kernel.code); ++id) {
    ir::Instruction instruction = kernel.code[id];
    for (ir::Id& operand : instruction.operands) {
      if (operand != ir::none) operand = renamed[operand];
    }
    renamed[id] = replace(builder, id, std::move(instruction)).id();
  }
  return builder.finish();
}

}  // namespace isobit::passes
