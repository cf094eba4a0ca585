#pragma once

#include "base/check.h"
#include "base/dtypes.h"
#include "isobit/reduction.h"
#include "mma/orders.h"

namespace isobit::ops {

/// The matrix unit whose order a matmul of `dtype` is to have, or null for the tree. Refuses one that it cannot have.
inline const mma::Order* matrix_unit_order(std::string_view op, Ordering ordering, DType dtype) {
  require(ordering != Ordering::inner_tree, "{}: the ordering 'inner_tree' is for reductions; use 'tree' or 'hopper'",
          op);
  require<TypeError>(ordering == Ordering::tree || is_half(dtype),
                     "{}: the ordering 'hopper' takes float16 or bfloat16 operands, all alike, not {}; cast them with "
                     "astype, or leave ordering out",
                     op, dtype);
  return ordering == Ordering::hopper ? &mma::hopper : nullptr;
}

}  // namespace isobit::ops
