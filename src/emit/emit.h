#pragma once

#include <optional>

#include "base/target.h"
#include "ir/ir.h"

namespace isobit::emit {

/// Runs the passes on the kernels, and writes them as one source file in the target's language, or as IR if there is no
/// target. Each kernel but the first gets a number after its name.
std::string source(std::vector<ir::Kernel> kernels, const std::optional<Target>& target);

/// The name of a kernel's function. Its prefix keeps it apart from the keywords of every dialect.
inline std::string entry_name(const ir::Kernel& kernel) { return "isobit_" + kernel.name; }

}  // namespace isobit::emit
