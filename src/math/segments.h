#pragma once

#include "math/reductions.h"

// Reductions for scans that start anew in each segment of a sequence. The second field numbers the segment, and never
// falls along the sequence. A later segment replaces an earlier one, so these commute, as a scan needs.
namespace isobit::math {

/// The fields are (integer, segment).
extern const Reduction segmented_sum;

// The rest choose one element. The fields are (rank, segment), where the ranks rise along a segment, and one of -1
// takes no part. They give the winner's rank, or -1.
extern const Reduction segmented_first;
extern const Reduction segmented_last;

// These have a value as their third field. The first two order it as `maximum` and `minimum` do.
extern const Reduction segmented_maximum;
extern const Reduction segmented_minimum;
// These take no NaN, and -0 ties with +0.
extern const Reduction segmented_first_greatest;
extern const Reduction segmented_last_greatest;
extern const Reduction segmented_first_least;
extern const Reduction segmented_last_least;

}  // namespace isobit::math
