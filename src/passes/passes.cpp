#include "passes/passes.h"

namespace isobit::passes {

ir::Kernel lower(const ir::Kernel& kernel, const Abilities& abilities) {
  ir::Kernel lowered = canonicalize_nans(remove_dead_code(kernel));
  lowered = split_vectors(lowered, abilities);
  lowered = expand_optional(lowered, abilities);
  return remove_dead_code(lowered);
}

}  // namespace isobit::passes
