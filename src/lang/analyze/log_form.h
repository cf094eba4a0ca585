#pragma once

#include "lang/analyze/ranges.h"

namespace isobit::lang {

/// The dtype of the keys in the log of an array of this size.
constexpr DType position_dtype(int64_t size) { return size < (int64_t{1} << 31) - 1 ? int32 : int64; }

/// How the log of one array is laid out. An entry has a key, which numbers a row of the array, and a value for each
/// element of that row.
struct LogForm {
  DType key_dtype = int32;
  /// The elements of a row. There are several if the loop always changes the last axes whole and in order, as
  /// `grid[i, j] += vector` does. Then there are fewer keys to sort.
  int width = 1;
  /// Only a launch can tell how many entries each iteration makes.
  bool is_counted = false;
  /// If not -1, this array's log has the same keys, and holds them for both.
  int keys_from = -1;
  /// An entry that a tile's mask leaves out has the number of rows for its key.
  bool has_gaps = false;
  /// If not 0, scratch memory has room for this many entries of each iteration. A GPU's group stores them to the log
  /// together, and a CPU defers them.
  int staged = 0;

  auto operator<=>(const LogForm&) const = default;
};

/// Has a form for each array of the program, or none at all if nothing is logged.
std::vector<LogForm> log_forms(const CallFacts& call, const Phase& phase, std::span<const int> logged);

/// Whether a CPU has room for the changes that a vector of iterations makes to an array.
bool can_defer(const CallFacts& call, const Phase& phase, int array);

}  // namespace isobit::lang
