#pragma once

#include <span>
#include <string>

#include "emit/dialect.h"
#include "ir/ir.h"

namespace isobit::emit {

/// One source file for kernels that the passes have lowered for this dialect. Their names differ.
std::string source(std::span<const ir::Kernel> kernels, const Dialect& dialect);

/// The name of its function, which cannot clash with a word of any dialect.
inline std::string entry_name(const ir::Kernel& kernel) { return "isobit_" + kernel.name; }

/// The dialect's own statement for an instruction, or nothing.
std::string_view spelling(const Dialect& dialect, const ir::Kernel& kernel, const ir::Instruction& instruction);

}  // namespace isobit::emit
