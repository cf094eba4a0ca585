#pragma once

#include <span>
#include <utility>

#include "block/fields.h"

// Parallel loops over a grid, whose iterations are numbered in row-major order.
namespace isobit::block {

/// The place of one vector in a grid.
struct Site {
  /// The indices of its first lane.
  std::vector<Value> at;
  /// Which lanes exist, as for a load.
  Value guard{};
  /// If not 0, it has these lanes in place of the usual number.
  int lanes = 0;
};

/// Quotient and remainder of indices that are not negative.
std::pair<Value, Value> divide(Value index, ir::Input divisor);
inline Value divide_up(Value index, ir::Input divisor) { return divide(index + divisor - 1, divisor).first; }

/// Extends `at` to an index for each size, with those of a row-major position in the axes that it lacks.
std::vector<Value> unravel(std::vector<Value> at, Value position, std::span<const Value> sizes);

/// Takes the indices of a row, and a stretch of its last axis.
using RowWalk = std::function<void(const std::vector<Value>& outer, Value left, Value right)>;
/// On a CPU, group g takes the `chunk` iterations from g · chunk on.
void for_each_row(std::span<const Value> sizes, Value chunk, const RowWalk& walk);

/// The same, in vectors along the last axis. Steps of `lanes`
/// have no guard, and leave the rest of a row to guarded ones of `rest_lanes`. With 0 `lanes`, all are of that kind.
/// In a long row, the steps with no guard start where the last index plus `shift`, if given, is a multiple of `lanes`.
void for_each_vector(std::span<const Value> sizes, Value chunk, int lanes, int rest_lanes,
                     const std::function<void(const Site&)>& visit, Value shift = {});

/// A binary search for the first position in [first, last) where `holds` is false. It must be false from there on.
Value partition_point(Value first, Value last, const std::function<Value(Value)>& holds);

/// Asks for a run of elements, or for one that lies some bytes further on.
void prefetch(ir::Builder& builder, const ir::Address& run, DType dtype, int lanes, int bytes_ahead = 0);
inline constexpr int page_bytes = 4096;
/// A CPU's own prefetcher stops at each page boundary.
inline void prefetch_next_page(ir::Builder& builder, const ir::Address& run, DType dtype, int lanes) {
  prefetch(builder, run, dtype, lanes, page_bytes);
}

/// On a GPU, the `count` iterations of this thread. Neighbouring threads take neighbouring ones.
std::vector<Value> thread_iterations(ir::Builder& builder, int count, DType dtype);

}  // namespace isobit::block
