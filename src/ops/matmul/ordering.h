#pragma once

#include "base/check.h"
#include "base/dtypes.h"
#include "isobit/reduction.h"

namespace isobit::ops {

/// Whether a product of operands of `dtype` is to be in the `hopper` order. Refuses an order that it cannot have.
inline bool is_hopper(std::string_view op, Ordering ordering, DType dtype) {
  require(ordering != Ordering::inner_tree, "{}: the ordering 'inner_tree' is for reductions; use 'tree' or 'hopper'",
          op);
  require<TypeError>(ordering == Ordering::tree || is_half(dtype),
                     "{}: the ordering 'hopper' takes float16 or bfloat16 operands, all alike, not {}; cast them with "
                     "astype, or leave ordering out",
                     op, dtype);
  return ordering == Ordering::hopper;
}

}  // namespace isobit::ops
