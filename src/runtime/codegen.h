#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/target.h"
#include "ir/ir.h"

namespace isobit::runtime {

/// Lowers kernels and writes them in the target's language.
std::string generate_source(std::vector<ir::Kernel> kernels, const Target& target);

/// Gives that source for people to read, or the IR if there is no target. Later kernels get a number after their name.
std::string show_source(std::vector<ir::Kernel> kernels, const std::optional<Target>& target);

}  // namespace isobit::runtime
