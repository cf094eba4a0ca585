#pragma once

#include "fusion/problem.h"
#include "runtime/launch.h"

namespace isobit::fusion {

/// Adds the launches for a problem that has at least one element, and whose buffers are the plan's slots. No choice of
/// launches changes a bit of the results.
void plan_problem(runtime::Plan& plan, Problem problem);

// These are for the plans of Ops.

/// The tensor if it is row-major from the start of its buffer, and otherwise such a copy.
runtime::Tensor packed(runtime::Plan& plan, const runtime::Tensor& x);
/// Stores the inclusive scan of integers. Both tensors have one axis.
void plan_running_sums(runtime::Plan& plan, const runtime::Tensor& counts, const runtime::Tensor& sums);

}  // namespace isobit::fusion
