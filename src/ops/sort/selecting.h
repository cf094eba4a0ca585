#pragma once

#include "isobit/sorting.h"

namespace isobit::ops {

/// Whether finding the first `k` of a sort along `axis` is quicker than the sort.
bool is_worth_selecting(const Array& x, int axis, int64_t k);

/// The first `k` of each row's sort. Only an array that `is_worth_selecting` from will do.
Topk select_first(const Array& rows, int64_t k, bool descending);

}  // namespace isobit::ops
