#include "passes/passes.h"
#include "passes/rewrite.h"

namespace isobit::passes {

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
