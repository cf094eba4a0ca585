#include "runtime/codegen.h"

#include "emit/emit.h"
#include "passes/passes.h"

namespace isobit::runtime {

std::string generate_source(std::vector<ir::Kernel> kernels, Language language) {
  const emit::Dialect& dialect = emit::dialect_of(language);
  const auto is_spelled = [&](const ir::Kernel& owner, const ir::Instruction& instruction) {
    return !emit::spelling(dialect, owner, instruction).empty();
  };
  for (ir::Kernel& kernel : kernels)
    kernel = passes::lower(kernel, {.register_bytes = dialect.register_bytes, .has = is_spelled});
  return emit::source(kernels, dialect);
}

}  // namespace isobit::runtime
