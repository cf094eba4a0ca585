#pragma once

#include <span>

#include "ir/ir.h"

namespace isobit::ir {

/// The definition of every lanewise op. A value is held in a 64-bit word: see `extend`.
/// `source` is the dtype of the last operand; unused operands may be null.
void compute_lanes(Opcode op, DType source, DType result, std::span<uint64_t> out, const uint64_t* a, const uint64_t* b,
                   const uint64_t* c);

}  // namespace isobit::ir
