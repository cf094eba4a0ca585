#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "layout/placement.h"
#include "math/reductions.h"

// A user's kernel for one signature. It knows dtypes, ranks and the shapes of tiles, but no device and few sizes.
namespace isobit::lang {

/// A statement's place in its program, which also names its value.
using Id = int;
inline constexpr Id none = -1;

enum class Kind : std::uint8_t {
  nothing,   // what is left of a statement that nothing used
  number,    // `number`
  argument,  // number `slot` of the call
  size,      // of `axis` of array `slot`
  apply,     // `op`; among tiles, the operands are tiles of one shape, and numbers
  index,     // (start, stop, step) along `axis` of the loop that it stands in

  variable,    // (initial value) of variable number `slot`
  read,        // (variable)
  write,       // (variable, value)
  escape,      // (value) from the branch `slot`, to be used after it
  accumulate,  // (value) into this iteration's leaf of total number `slot`
  total,       // `reduction` over those leaves; it follows the loop

  check,   // (index) lies within `axis` of array `slot`; once one fails, no access touches memory
  load,    // (indices...) of array `slot`
  store,   // (indices..., value)
  update,  // (indices..., value) the element becomes `op` of itself and the value

  local,        // gives local array `slot` a place, for the rest of its region
  load_local,   // (local, indices...)
  store_local,  // (local, indices..., value)

  print,  // (values...) in format number `slot`
  stop,   // (values...) the same, and then it fails as a check does

  // Each opens a region, which runs to its `end`.
  // A loop's indices follow it. Both kinds mean their iterations in order; each call decides how a parallel one runs.
  parallel,  // (counts...), of programs of `slot` threads, or with 0 of plain iterations
  serial,    // (counts...), or () until a break
  branch,    // (condition)
  break_,
  continue_,

  iota,        // the index along `axis`
  view,        // (tile or number); axis a follows the operand's axis `integers[a]`, or nothing where that is -1
  convert,     // (tile) in another layout
  slice,       // (tile) from the offsets in `integers`
  concat,      // (tiles...) along `axis`
  reduce,      // (tile) by `reduction` over `axis`, which gets size 1
  item,        // (tile) of one element, as a number
  dot,         // (a, b, accumulators) in `order`, over `integers[1]` values of k from `integers[0]` on
  reshape,     // (tile) in the same row-major order
  scan,        // (tile) by `reduction` along `axis`
  take,        // (tile, indices) along `axis`; the indices have the result's shape
  gather,      // (indices..., mask or none, fill); each index is a number, or a tile of the result's shape
  load_tile,   // (offsets..., mask or none, fill)
  store_tile,  // (offsets..., mask or none, tile)
  scatter,     // (indices..., mask or none, tile) stores in row-major order, or with `op` updates
};

struct Statement {
  Kind kind;
  DType dtype = bool_;
  std::vector<Id> operands{};
  int slot = -1;
  int axis = 0;
  Scalar number{};
  const math::ElementwiseOp* op = nullptr;
  const math::Reduction* reduction = nullptr;
  Shape integers{};
  const mma::Order* order = nullptr;

  /// A number has an empty shape. A CPU needs only the shape, but the rest decides what every device refuses.
  layout::Placement placement{};
  /// The placement is one that the tile already lies in, and so one that results should keep.
  bool is_anchored = false;
  /// It is 0 or more for a tile that follows from indices and numbers alone, and is computed anew wherever it is used.
  int generating_cost = -1;
  /// A tile's access leaves out what lies outside the array.
  bool clips = false;

  bool is_weak = false;
  /// The host computes it before the first launch.
  bool is_host = false;

  /// The statement that opens the region around it.
  Id region = none;
  /// The first statement after the region that it opens.
  Id end = none;
  int location = 0;

  const Shape& shape() const { return placement.shape; }
  bool is_tile() const { return !placement.shape.empty(); }
  bool is_generated() const { return generating_cost >= 0; }
  bool is_loop() const { return kind == Kind::parallel || kind == Kind::serial; }
  bool is_jump() const { return kind == Kind::break_ || kind == Kind::continue_; }
  bool is_message() const { return kind == Kind::print || kind == Kind::stop; }
  bool stores() const {
    return kind == Kind::store || kind == Kind::store_tile || (kind == Kind::scatter && op == nullptr);
  }
  bool updates() const { return kind == Kind::update || (kind == Kind::scatter && op != nullptr); }
  bool changes_array() const { return stores() || updates(); }
  bool is_indexed() const { return kind == Kind::gather || kind == Kind::scatter; }
  bool accesses() const { return changes_array() || kind == Kind::load || kind == Kind::load_tile || is_indexed(); }
  bool is(std::string_view op_name) const { return kind == Kind::apply && op->name == op_name; }
};

struct ArrayInfo {
  enum class Home : std::uint8_t {
    call,
    /// It is a local array, of which each iteration has its own.
    iteration,
    /// It is a table, whose elements are constants.
    program,
  };

  std::string name;
  DType dtype;
  int rank;
  /// Its number among the call's arguments, or -1 if the kernel makes it from `sizes` and `fill`.
  int argument = -1;
  std::vector<Id> sizes{};
  Id fill = none;
  bool is_written = false;
  /// Set if the array is one iteration's leaf of this total; see expand.
  Id total = none;

  Home home = Home::call;
  /// The rest is for local arrays and tables. `bounds` are the least and the greatest element of a table of integers.
  Shape shape{};
  Id declaration = none;
  std::vector<std::byte> contents{};
  std::optional<std::pair<int64_t, int64_t>> bounds{};
};

/// One thing that a kernel returns: a value, or else an array.
struct Output {
  Id value = none;
  int array = -1;
};

/// The unit of scheduling: a parallel loop with its totals, or the code between two such loops.
struct Phase {
  Id first;
  Id last;
  /// The cells are the values that later phases or the results need. Each lies in a buffer of its own.
  std::vector<Id> cells{};
};

struct Program {
  std::string name;
  std::vector<Statement> code{};
  std::vector<ArrayInfo> arrays{};
  std::vector<Output> results{};
  /// Weak integers, with a dtype that each has to fit.
  std::vector<std::pair<Id, DType>> must_fit{};
  std::vector<std::string> locations{""};
  std::vector<std::string> variable_names{};
  std::vector<std::string> formats{};
  std::vector<Phase> phases{};
  /// It holds only for calls with these sizes. A key is the number of an argument, and an axis.
  std::map<std::pair<int, int>, int64_t> fixed_sizes{};

  const Statement& operator[](Id id) const { return code[id]; }
  int size() const { return length(code); }
  /// The nearest loop around a statement.
  Id loop_of(Id id) const;
  bool has_host_operands(Id id) const {
    return std::ranges::all_of(code[id].operands, [&](Id operand) { return code[operand].is_host; });
  }
  /// The first `break` that leaves this loop, or none.
  Id break_of(Id loop) const;
  /// Whether a statement is a jump, or holds one, to a loop around it.
  bool jumps_out(Id id) const;
  /// The statement after this one and its region.
  Id next(Id id) const { return code[id].end != none ? code[id].end : id + 1; }
  /// Whether a loop with counts lies inside another region of [first, last).
  bool nests_loop(Id first, Id last) const;

  std::span<const Id> indices(const Statement& access) const {
    return std::span(access.operands).first(arrays[access.slot].rank);
  }
  /// The mask of a tile's access, or none.
  Id mask(const Statement& access) const { return access.operands[arrays[access.slot].rank]; }
  /// The extent of a tile's access along each axis of its array, from each of its indices.
  Shape extents(const Statement& access) const;
  /// Updates of 16-bit floats add up in float32 and round once after their loop, so they need a log.
  bool is_always_logged(const Statement& access) const {
    return access.updates() && is_half(arrays[access.slot].dtype);
  }
};

inline std::span<const Statement> statements_of(const Program& program, const Phase& phase) {
  return std::span(program.code).subspan(phase.first, phase.last - phase.first);
}

/// Cuts a block of statements into phases, and leaves out those that would do nothing. What `starts_phase` picks gets a
/// phase of its own. The block's cells are the values that are needed after it.
std::vector<Phase> split_into_phases(const Program& program, const Phase& block,
                                     const std::function<bool(Id)>& starts_phase);

}  // namespace isobit::lang
