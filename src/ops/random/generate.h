#pragma once

#include "isobit/random.h"
#include "math/ops.h"

namespace isobit::random {

inline constexpr int64_t index_limit = int64_t{1} << 62;

/// Applies a generator to each key and each index of the draw. A parameter is on the draw's device, and broadcasts.
/// Errors name the caller, or else the generator.
Array generate(const math::ElementwiseOp& op, const Array& keys, const Shape& shape, const Draw& draw, DType dtype,
               const std::optional<Array>& parameter = {}, const char* caller = nullptr);

}  // namespace isobit::random
