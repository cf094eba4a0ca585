#include "passes/passes.h"

namespace isobit::passes {

ir::Kernel lower(const ir::Kernel& kernel, const Abilities& abilities) {
  ir::Kernel lowered = remove_dead_code(kernel);
  if (!abilities.has_float64) lowered = hide_float64(lowered);
  lowered = canonicalize_nans(lowered);
  lowered = split_vectors(lowered, abilities);
  lowered = expand_optional(lowered, abilities);
  return remove_dead_code(lowered);
}

ir::Kernel remove_dead_code(const ir::Kernel& kernel) {
  std::vector<bool> live(kernel.code.size(), false);
  for (ir::Id id = length(kernel.code) - 1; id >= 0; --id) {
    if (ir::has_effect(kernel.code[id].op)) live[id] = true;
    if (!live[id]) continue;
    for (const ir::Id operand : kernel.code[id].operands) {
      if (operand != ir::none) live[operand] = true;
    }
  }
  return rewrite(kernel, [&](ir::Builder& builder, ir::Id id, ir::Instruction instruction) {
    return live[id] ? builder.append(std::move(instruction)) : ir::Value();
  });
}

}  // namespace isobit::passes
