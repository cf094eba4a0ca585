#pragma once

#include "math/number.h"

// Complex numbers lie in memory as pairs of parts. The addresses here count whole numbers, in a memory of parts.
namespace isobit::block {

math::Number load_interleaved(ir::Builder& builder, const ir::Address& address, int lanes);
void store_interleaved(ir::Builder& builder, const ir::Address& address, const math::Number& value);

/// The address is in elements of `dtype`, which may be bool or complex.
math::Number load_number(ir::Builder& builder, const ir::Address& address, DType dtype, int lanes = 1);
void store_number(ir::Builder& builder, const ir::Address& address, const math::Number& value);

}  // namespace isobit::block
