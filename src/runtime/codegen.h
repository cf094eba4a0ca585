#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/target.h"
#include "ir/ir.h"

namespace isobit::runtime {

/// Lowers kernels and writes them in the language.
std::string generate_source(std::vector<ir::Kernel> kernels, Language language);

/// For people to read: that source, or with no language the IR. Later kernels get a number after their name.
std::string show_source(std::vector<ir::Kernel> kernels, std::optional<Language> language);

}  // namespace isobit::runtime
