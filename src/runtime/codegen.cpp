#include "runtime/codegen.h"

#include "base/text.h"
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

std::string show_source(std::vector<ir::Kernel> kernels, std::optional<Language> language) {
  for (int number = 1; number < length(kernels); ++number) kernels[number].name += "_" + std::to_string(number + 1);
  if (language) return generate_source(std::move(kernels), *language);
  return join(kernels, "\n", [](const ir::Kernel& kernel) { return ir::print(kernel); });
}

}  // namespace isobit::runtime
