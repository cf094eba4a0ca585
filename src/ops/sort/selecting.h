#pragma once

#include "isobit/array.h"

namespace isobit::ops {

/// Whether finding the first `k` of a sort along `axis` is quicker than the sort.
bool is_worth_selecting(const Array& x, int axis, int64_t k);

/// The first `k` of the indices that sort each row. Only an array that `is_worth_selecting` from will do.
Array select_first(const Array& rows, int64_t k, bool descending);

}  // namespace isobit::ops
