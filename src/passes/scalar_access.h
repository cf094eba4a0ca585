#pragma once

#include <span>
#include <vector>

#include "ir/builder.h"
#include "passes/passes.h"

// A vector's load or store, on a target that computes on scalars. An aligned one stays wide, as up to four 32-bit
// words. Memory is always moved as unsigned integers, so that an output in its input's buffer is seen to alias it.
namespace isobit::passes {

std::vector<ir::Value> load_scalars(ir::Builder& builder, const ir::Address& address, ir::Type type);
void store_scalars(ir::Builder& builder, const Abilities& abilities, const ir::Address& address,
                   std::span<const ir::Value> lanes);

}  // namespace isobit::passes
