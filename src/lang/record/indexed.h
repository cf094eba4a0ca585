#pragma once

#include "lang/record/recorder.h"

// Accesses to an array at tiles of indices.
namespace isobit::lang {

inline bool has_tile(const Indices& indices) {
  return std::ranges::any_of(indices, [](const Value& index) { return !index.shape().empty(); });
}

/// Casts an integer or a tile of them to int64, and refuses anything else.
Value as_index_tile(std::string_view op, const Value& indices);
void require_mask(std::string_view op, const Value& mask);
/// Records the check of an index, or of the least and the greatest of a tile of them.
void check_indices(int array, int axis, const Value& indices);

/// Refuses a loop in which a tile's sums into 16-bit floats could not wait in a log.
void require_logs_for_halves(const Program& program, Id loop);

}  // namespace isobit::lang
