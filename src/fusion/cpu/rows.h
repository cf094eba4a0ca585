#pragma once

#include <functional>

#include "block/scratch.h"
#include "fusion/body.h"

// What the CPU's reductions share.
namespace isobit::fusion {

/// A square of vectors is folded at once, so code grows with the lanes.
inline constexpr int most_row_lanes = 16;

/// Gives the leaves of vector number j, with its guard or without.
using VectorLeaves = std::function<Partials(Value j, bool is_guarded)>;

/// The leaves of `count` vectors, of which the first `present` exist. They are computed in a loop, so that the
/// terms' code is not repeated. Cheap terms get a second loop, without guards, for the first `whole`.
std::vector<Partials> collect(Body& body, int count, Value present, Value whole, const VectorLeaves& leaves_of);

/// Gives the leaves of the vector at a position of a row, with this guard.
using RowLeaves = std::function<Partials(Value position, Value guard)>;

/// The tree over positions [start, end) of a row, which are at most `longest`. Lanes run along the row, and each chunk
/// of `vectors` vectors folds into one vector of neighbouring subtrees.
Partials fold_row(Body& body, Value start, Value end, int64_t longest, int vectors, const RowLeaves& leaves_at);

/// The same, for a row of several axes whose runs are no whole vectors. `kept` are the row's indices.
Partials fold_runs(Body& body, const std::vector<Value>& kept, Value start, Value end, int64_t longest, int vectors);

/// The vectors in a chunk of a long row.
inline int chunk_vectors(int lanes) { return std::max(lanes, 8); }

/// The same, where the leaves pass through memory anyway. More of them share a chunk's fixed costs, if they are small.
inline int scratch_chunk_vectors(const Problem& problem, int lanes) {
  const int most = lanes < most_row_lanes && partials_size(problem.terms) <= 8 ? 32 : chunk_vectors(lanes);
  return at_most(most, ceil_pow2(ceil_div(problem.reduced_size(), lanes)));
}

}  // namespace isobit::fusion
