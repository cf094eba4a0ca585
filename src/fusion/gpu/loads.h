#pragma once

#include <algorithm>

#include "block/folds.h"
#include "block/tile.h"
#include "fusion/body.h"

// What the GPU strategies share.
namespace isobit::fusion {

inline int usual_group_size(const Target& target) { return std::min(target.max_group_size, 256); }

/// How many vectors a thread should load before it computes, up to `most`. Costly terms hide the latency by
/// themselves, and repeating them would only spend registers and compile time.
inline int loads_in_flight(const Terms& terms, int lanes, int most) {
  constexpr int instruction_budget = 512;
  return static_cast<int>(std::clamp<int64_t>(floor_pow2(instruction_budget / (cost(terms) * lanes)), 1, most));
}

/// Computes the terms at every site, with all the loads first.
inline std::vector<Partials> run_together(Body& body, const std::vector<Site>& sites) {
  std::vector<TermValues> loaded(sites.size());
  for (int i = 0; i < length(sites); ++i) body.load(loaded[i], sites[i]);
  for (int i = 0; i < length(sites); ++i) body.gather(loaded[i], sites[i]);
  std::vector<Partials> leaves(sites.size());
  for (int i = 0; i < length(sites); ++i) leaves[i] = body.masked(body.leaves(loaded[i], sites[i]), sites[i]);
  return leaves;
}

/// The tile whose registers are the lanes of these vectors, one vector after another.
inline block::Tile tile_of(block::Placement placement, const std::vector<block::Fields>& vectors) {
  block::Tile whole{std::move(placement)};
  for (const block::Fields& vector : vectors)
    std::ranges::copy(block::lanes_of(vector), std::back_inserter(whole.registers));
  return whole;
}

/// How a group is cut into teams. The threads of a team share a segment of a row.
struct RowTeams {
  int warp_size;
  int team_size;
  /// How many vectors a thread loads of each row, and from how many rows.
  int loads;
  int rows;
  /// A row has several segments.
  bool is_cut;
};

/// The group's rows, by one segment. Rows too short for a warp share one, and then a thread's loads are of different
/// rows.
struct RowTile {
  RowTile(Body& body, const block::Group& group, const RowTeams& teams);

  block::Placement placement;
  Value first_row;
  Value segment;
  Value segments;
  /// Where the thread's vectors lie, one row after another.
  std::vector<Site> sites;
};

/// Vector number `item` of the first `rank` axes, cut into vectors along the last of them.
inline Site site_of_vector(Body& body, Value item, int rank) {
  const int lanes = body.schedule().lanes;
  const Value width = body.size(rank - 1);
  const auto [row, vector] = rank > 1 ? divide(item, divide_up(width, lanes)) : std::pair(body.index(0), item);
  const Value column = vector * lanes;
  return {body.unravel(body.unravel({}, row, rank - 1), column, rank),
          body.guard(row < body.size(0, rank - 1), width - column)};
}

}  // namespace isobit::fusion
