#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "base/key.h"
#include "base/target.h"
#include "fusion/problem.h"
#include "runtime/launch.h"

namespace isobit::fusion {

class Body;

/// One way to cover an index space with groups, threads and lanes. It is made from a struct that has a `name`, its own
/// parameters as fields, and a `build(Body&)`. Those fields go into the kernel's key.
struct Strategy {
  Strategy() = default;
  template <class Parameters>
  Strategy(const Parameters& own) : name(Parameters::name), build([own](Body& body) { own.build(body); }) {
    append_key(key, &typeid(Parameters), own);
  }

  std::string_view name;
  std::function<void(Body&)> build;
  std::string key;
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

/// What every strategy decides, and Body follows when it loads and stores.
struct Schedule {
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
  /// Transposed operands are loaded in blocks.
  bool tiled = false;
  /// The data is larger than the caches.
  bool streaming = false;
  int group_size = 1;
  /// If not 0, the kernel is for this size of its one reduced axis alone.
  int64_t fixed_size = 0;
  /// By port. A matmul's operand steps along k, and is `across` if it is contiguous along its rows or columns.
  SmallVector<LaneAccess> access{};
};

/// A strategy's decisions for one problem.
struct Choice {
  Schedule schedule;
  int64_t groups = 0;
  /// If not 0, the reduced elements are cut into aligned runs of this power of two, which are subtrees. Where there are
  /// several, other launches join them.
  int64_t segment_size = 0;
  Strategy strategy{};
  /// A thread has several vectors of elements at once, so it pays to know a port's step even if each has one lane.
  bool is_unrolled = false;
  /// The size of a buffer of zeros through which the groups talk; see block::Mailbox.
  int64_t mailbox_words = 0;
  /// So far it has only the strategy's own arguments.
  runtime::Launch launch{};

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
/// For a reduction whose elements are contiguous along another reduced `axis` than the last.
std::optional<Choice> choose_transposed_rows(const Problem& problem, int axis, const Target& target);
// These take every pass in one launch, if the rows fit.
std::optional<Choice> choose_cpu_whole_rows(const Problem& problem, const Target& target);
std::optional<Choice> choose_gpu_whole_rows(const Problem& problem, const Target& target);

inline int at_most(int64_t limit, int64_t value) { return static_cast<int>(std::min(limit, value)); }

/// Lanes that fill a CPU register with the widest value that the terms compute.
int register_lanes(const Terms& terms, const Target& target);
/// Lanes that fill a GPU's widest access with the widest element that the terms load or store.
int access_lanes(const Terms& terms, const Target& target);
/// The same for vectors along `axis`. A load that is broadcast comes from the cache, and may take two accesses.
int access_lanes(const Problem& problem, int axis, const Target& target);
/// Limits the lanes of a vector along the last reduced axis, so that none straddles two runs of that axis.
int lanes_within_run(const Problem& problem, int lanes);
/// Bytes per lane of all the reductions' partials.
int partials_size(const Terms& terms);
/// How many words of a mailbox the partials take.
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
/// Whether the index of a border of the elements moves along an axis.
bool has_seams_along(const Problem& problem, int axis);
/// Whether the problem moves more bytes than a CPU's caches hold.
bool exceeds_caches(const Problem& problem);

/// The elements that a CPU group should take: enough that handing it to another core pays.
inline constexpr int64_t cpu_group_elements = 16384;
/// The same, but fewer if they are costly. A power of two.
int64_t cpu_group_elements_of(const Terms& terms);
/// The rows that a CPU takes at once when it reduces columns.
inline constexpr int cpu_column_step = 8;

// Ways to cut a problem into others that run one after another. None changes a bit.

/// Makes `problem` store each segment's partials in place of its results. Returns the problem that reduces those.
Problem split_off_rest(Problem& problem, const Choice& choice, runtime::Plan& plan);

/// Makes `problem` end with its first pass. Returns the rest, which loads the results so far and reads the rows again.
Problem split_off_later_passes(Problem& problem, runtime::Plan& plan);

/// Makes a scan load what lies before each segment. Returns the problems that store it.
///
/// Those leave a Fenwick tree: entry i is the total of the largest aligned block that ends with segment i.
std::vector<Problem> split_off_carries(Problem& scan, const Choice& choice, runtime::Plan& plan);

}  // namespace isobit::fusion
