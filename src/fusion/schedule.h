#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/target.h"
#include "fusion/problem.h"

namespace isobit::fusion {

class Body;

/// One way to cover an index space with groups, threads and lanes.
struct Strategy {
  std::string_view name;
  void (*build)(Body& body);
};

/// How a port moves from one lane to the next.
enum class LaneStep : std::uint8_t {
  none,
  unit,
  strided,
  across,    // strided, but contiguous along the axis before: loaded that way in blocks, and transposed
  wrapping,  // strided, and with a jump where the vector passes the end of a run
};

struct LaneAccess {
  LaneStep step = LaneStep::strided;
  bool aligned = false;
};

/// How a product is cut. Its rows and columns are the last two kept axes, and the first factor has no columns.
struct Blocking {
  /// Of a group's tile; on a CPU, at most.
  int tile_rows = 1;
  int tile_columns = 1;
  /// Of the block of sums that a thread has in registers.
  int rows = 1;
  int columns = 1;
  /// The values of k that are loaded at once.
  int depth = 1;
  /// The parts of a group that each take the whole tile, for a piece of its segment.
  int slices = 1;
  /// See block::RunTotals.
  int levels = 0;
  /// The first factor has columns after all, as in `vecdot`. A tile then has one row.
  bool is_pairwise = false;
  bool is_dynamic = false;
};

/// A class of launches. With a program, it is all that a kernel's code may depend on, and so it is the kernel's key.
struct Schedule {
  const Strategy* strategy = nullptr;
  DType index_dtype = int64;
  int kept_rank = 0;
  int rank = 0;

  /// Element terms work on vectors of `lanes` along `axis`; result terms on `result_lanes` along the last kept axis.
  int axis = 0;
  int lanes = 1;
  int result_lanes = 1;
  /// Elements from one lane to the next.
  int spacing = 1;
  /// A vector may cross the end of its axis.
  bool ragged = true;
  /// It then goes on in the next run of the axis, in row-major order; see can_wrap.
  bool wraps = false;
  /// A row has several segments.
  bool is_cut = false;
  /// Transposed operands are loaded in blocks.
  bool tiled = false;
  /// The data is larger than the caches.
  bool streaming = false;

  int group_size = 1;
  int warp_size = 1;
  /// Vectors that a thread loads at once for one result, or in a map at all; and how many times it does so.
  /// In a CPU's map, the registers that the lanes fill. In its whole rows, `rounds` is the longest row.
  int unroll = 1;
  int rounds = 1;
  /// Threads that share a result, and results that they work on at once.
  int team_size = 1;
  int team_rows = 1;
  /// How many of a thread's first loads lie inside the row, whatever its size.
  int whole_loads = 0;
  /// Groups that share a row.
  int cluster_size = 1;
  /// See block::LookBack.
  int look_back_digits = 0;
  /// If not 0, the kernel is for this size of its one reduced axis alone.
  int64_t fixed_size = 0;

  Blocking blocking{};

  /// By port. A factor's step is along k, and it is `across` if the factor is contiguous along its rows or columns.
  SmallVector<LaneAccess> access{};
};

/// A strategy's decisions for one problem.
struct Choice {
  Schedule schedule;
  int64_t groups = 0;
  /// Passed at launch; see Body::parameter.
  SmallVector<int64_t> parameters{};
  /// If not 0, the reduced elements are cut into aligned runs of this power of two, which are subtrees. Where there are
  /// several, other launches join them.
  int64_t segment_size = 0;
  /// The size of a buffer of zeros through which the groups talk; see block::Mailbox.
  int64_t mailbox_words = 0;

  int64_t segments(const Problem& problem) const {
    return segment_size > 0 ? ceil_div(problem.reduced_size(), segment_size) : 1;
  }
};

// Each takes a problem whose axes are merged. Tiles need the last two axes to be the transposed pair.
Choice choose_cpu_map(const Problem& problem, const Target& target);
Choice choose_cpu_tiles(const Problem& problem, const Target& target);
Choice choose_cpu_rows(const Problem& problem, const Target& target);
Choice choose_cpu_columns(const Problem& problem, const Target& target);
Choice choose_gpu_map(const Problem& problem, const Target& target);
Choice choose_gpu_tiles(const Problem& problem, const Target& target);
Choice choose_gpu_rows(const Problem& problem, const Target& target);
Choice choose_gpu_columns(const Problem& problem, const Target& target);
Choice choose_chain(const Problem& problem, const Target& target);
Choice choose_cpu_scan(const Problem& problem, const Target& target);
Choice choose_gpu_scan(const Problem& problem, const Target& target);
Choice choose_column_scan(const Problem& problem, const Target& target);
// These take every pass in one launch, if the rows fit.
std::optional<Choice> choose_cpu_whole_rows(const Problem& problem, const Target& target);
std::optional<Choice> choose_gpu_whole_rows(const Problem& problem, const Target& target);

inline int at_most(int64_t limit, int64_t value) { return static_cast<int>(std::min(limit, value)); }

/// Lanes that fill a CPU register with the widest value that the program computes.
int register_lanes(const Terms& terms, const Target& target);
/// Lanes that fill a GPU's widest access with the widest element that the program loads or stores.
int access_lanes(const Terms& terms, const Target& target);
/// Limits the lanes of a vector along the last reduced axis, so that none straddles two runs of that axis.
int lanes_within_run(const Problem& problem, int lanes);
/// Bytes per lane of all the reductions' partials.
int partials_size(const Terms& terms);
/// The mailbox words that those take.
int partials_words(const Terms& terms);
/// Whether the order of the reduced elements can change a bit.
bool order_shows(const Term& term);
/// Whether vectors along `axis` are contiguous and start at multiples of their size.
bool is_aligned(const Port& port, int axis, int lanes);
/// Whether that holds for every store of elements. A misaligned load still finds its sectors in a GPU's cache, but a
/// misaligned store would write each in parts.
bool stores_align(const Problem& problem, int axis, int lanes);
/// Whether the port walks the reduced axes as one, or all the axes of a map.
bool walks_as_one(const Problem& problem, const Port& port);
/// Whether vectors along those axes taken as one are contiguous and start at multiples of their size.
bool is_aligned_across_runs(const Problem& problem, const Port& port, int lanes);
/// Whether vectors may run from the end of the last axis into its next run. Only loads can follow a jump there.
bool can_wrap(const Problem& problem, int lanes);
/// Whether the problem moves more bytes than a CPU's caches hold.
bool exceeds_caches(const Problem& problem);

/// The elements that a CPU group should take: enough that handing it to another core pays.
inline constexpr int64_t cpu_group_elements = 16384;
/// The same, but fewer if they are costly. A power of two.
int64_t cpu_group_elements_of(const Terms& terms);
/// The rows that a CPU takes at once when it reduces columns.
inline constexpr int cpu_column_step = 8;

}  // namespace isobit::fusion
