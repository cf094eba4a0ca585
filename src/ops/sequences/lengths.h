#pragma once

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/indexing/device_checks.h"

namespace isobit::ops {

/// Gives integers as int64. `role` names them in an error.
inline Array integers_beside(const char* op, const char* role, const Array& x, const Array& other) {
  require<TypeError>(is_integer(x.dtype()), "{}: the {} are {}; give integers", op, role, x.dtype());
  check_same_device(op, x.device(), other.device());
  return astype(x, int64);
}

/// The same values, which raise when they are read if a check has failed.
inline Array subject_to(const Array& x, const graph::Checks& checks) {
  const Array copy(graph::row_major_copy(x.impl()));
  copy.impl().node->checks.add(checks);
  return copy;
}

/// A length from 0 to `most` for each sample of `x`, whose second axis is the batch. One that is outside that range is
/// moved into it, and fails a check on the device.
inline Array checked_lengths(const char* op, const char* role, const std::optional<Array>& given, const Array& x,
                             int64_t most) {
  if (!given) return full({x.dim(1)}, most, {int64, x.device()});
  Array lengths = integers_beside(op, role, *given, x);
  require(lengths.shape() == Shape{x.dim(1)}, "{}: the {} have the shape {}; give one for each of the {} samples", op,
          role, lengths.shape(), x.dim(1));
  if (lengths.size() == 0) return lengths;
  const Array clipped = clip(lengths, 0, most);
  return subject_to(clipped, check_values(op, lengths, lengths != clipped,
                                          {.axis = 0, .size = most, .kind = math::IndexedAxis::Kind::length}));
}

}  // namespace isobit::ops
