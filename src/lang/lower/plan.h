#pragma once

#include "base/target.h"
#include "lang/analyze/ranges.h"
#include "lang/analyze/role.h"

// The choices for one call of a program. None changes a bit of its results.
namespace isobit::lang {

/// With a phase, it is all that a kernel's code may depend on.
struct Variant {
  Target::Family family;
  /// Of the phase's statements, and of those before it.
  std::vector<Note> notes;
  Role role;
  /// By array: the last axis is contiguous.
  std::vector<bool> has_unit_step{};
  /// By array: see position_dtype.
  std::vector<DType> logged_dtypes{};
  /// For positions in arrays, and numbers of iterations.
  DType index_dtype = int64;
  /// The iterations of a plain loop that a thread runs at once, or the lanes of a CPU's loops over tiles.
  int lanes = 1;
  int group_size = 1;
  int warp_size = 1;
  mma::Set instructions = 0;
  /// A CPU's arrays are larger than its cores' own caches.
  bool prefetches = false;

  auto operator<=>(const Variant&) const = default;
};

/// Of the positions in the log of an array's updates.
constexpr DType position_dtype(int64_t size) { return size < (int64_t{1} << 31) - 1 ? int32 : int64; }

struct Plan {
  Variant variant;
  int64_t groups = 1;
  /// The iterations of a CPU's group: a power of two, so that they are a subtree of any reduction.
  int64_t chunk = 1;
};

/// The most iterations in a chunk of a loop that reduces.
inline constexpr int64_t most_leaves = 2048;

/// `counts` are those of the phase's loop, if it has one, and none is 0.
Plan plan(const Call& call, const Phase& phase, const Shape& counts, const Target& target, Role role);

/// Whether the program stores every element of an array before it loads any, so that the old ones do not matter.
bool overwrites(const Program& program, const HostValues& host, int array, const Shape& shape);

}  // namespace isobit::lang
