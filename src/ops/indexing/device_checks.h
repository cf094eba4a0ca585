#pragma once

#include "graph/checks.h"
#include "isobit/array.h"
#include "math/indices.h"

// Checks of int64 values that an op's kernel reads. They run on the device; see graph/checks.h. Each `op` is a literal.
namespace isobit::ops {

/// Fails at the first of `values` where `is_bad` holds. The two have one shape, with elements.
graph::Checks check_values(const char* op, const Array& values, const Array& is_bad, math::IndexedAxis axis);

/// Fails at the first offset that is below the one before it along the last axis, or past `size`.
graph::Checks check_offsets(const char* op, const Array& offsets, int64_t size);

}  // namespace isobit::ops
