#pragma once

#include <vector>

#include "graph/fusion.h"

namespace isobit::graph {

/// An output that is written over one of its step's inputs.
struct Donation {
  int input;
  int output;
  /// Where the output starts in the input's buffer.
  int64_t offset;
};

/// Finds outputs that can take over an input's buffer. The ports' offsets count from the start of their buffers.
SmallVector<Donation> find_donations(const Step& step);

/// Whether a call may update an operand in its own buffer, since nothing else could see that. If so, it is now stored.
bool can_take_over(Node& call, int operand);

}  // namespace isobit::graph
