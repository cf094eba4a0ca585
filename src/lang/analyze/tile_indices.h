#pragma once

#include "lang/analyze/ranges.h"

// What a call's numbers show of how a gather's or a scatter's indices change from one element of the tile to the next.
namespace isobit::lang {

/// How many times 2 is known to divide an int64. For a tile, it is of the elements at the start of `axis`, or with -1
/// of all.
int twos(const CallFacts& call, Id id, int axis = -1, int depth = 8);

/// Whether each row of the tile is a run of neighbours along the array's last axis.
bool has_runs(const CallFacts& call, const Statement& access);

/// The length of those runs, if the array divides into rows of that length and the access touches each whole or not at
/// all. Otherwise it is 1.
int64_t whole_row_width(const CallFacts& call, const Statement& access);

/// Elements of the tile that differ along any of this many last axes are sure to have different indices.
int count_distinct_axes(const CallFacts& call, const Statement& access);

}  // namespace isobit::lang
