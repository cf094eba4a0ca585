#pragma once

#include <vector>

#include "fusion/schedule.h"

// Ways to cut a problem into others that run one after another. None changes a bit.
namespace isobit::fusion {

/// Makes `problem` store each segment's partials in place of its results. Returns the problem that reduces those.
Problem split_off_rest(Problem& problem, const Choice& choice, runtime::Plan& plan);

/// Makes `problem` end with its first pass. Returns the rest, which loads the results so far and reads the rows again.
Problem split_off_later_passes(Problem& problem, runtime::Plan& plan);

/// Makes a scan load what lies before each segment. Returns the problems that store it.
///
/// Those leave a Fenwick tree: entry i is the total of the largest aligned block that ends with segment i.
std::vector<Problem> split_off_carries(Problem& scan, const Choice& choice, runtime::Plan& plan);

}  // namespace isobit::fusion
