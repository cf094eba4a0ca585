#pragma once

#include <utility>
#include <vector>

#include "ir/builder.h"

namespace isobit::passes {

/// A kernel with the same name, arguments and memories, and no code.
inline ir::Kernel outline_of(const ir::Kernel& kernel) {
  return {kernel.name, kernel.group_size, kernel.argument_count, kernel.memories, {}, kernel.resident_groups};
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
