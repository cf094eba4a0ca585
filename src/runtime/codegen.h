#pragma once

#include <string>
#include <vector>

#include "base/target.h"
#include "ir/ir.h"

namespace isobit::runtime {

/// Lowers kernels and writes them in the language.
std::string generate_source(std::vector<ir::Kernel> kernels, Language language);

}  // namespace isobit::runtime
