#pragma once

#include "base/target.h"
#include "lang/analyze/log_form.h"
#include "lang/analyze/role.h"

// Turns a phase into an IR kernel. No choice that is made here changes a bit of the results.
namespace isobit::lang {

/// A kernel's code depends on nothing but its phase and this.
struct Variant {
  Target::Family family;
  /// The notes on the phase's statements, and on those before it.
  std::vector<Note> notes;
  Role role;
  /// For each array, whether its last axis is contiguous.
  SmallVector<bool> has_unit_step{};
  /// For each array and axis, the stride if it is compiled in, and else 0.
  std::vector<Shape> short_strides{};
  /// For each array, the form of its log if it has one.
  std::vector<LogForm> logs{};
  /// The dtype of positions in arrays, and of the numbers of iterations.
  DType index_dtype = int64;
  /// The most iterations of a plain loop that a thread runs at once, or the lanes of a CPU's loops over tiles.
  int lanes = 1;
  int group_size = 1;
  int warp_size = 1;
  mma::Set instructions = 0;
  /// The shared memory of a GPU that can copy into it in the background, and otherwise 0.
  int async_shared_bytes = 0;
  /// A CPU's arrays are larger than its cores' own caches.
  bool prefetches = false;

  std::weak_ordering operator<=>(const Variant&) const = default;
};

/// Says which kernel a launch runs, and in how many groups.
struct Dispatch {
  Variant variant;
  int64_t groups = 1;
  /// The iterations of a CPU's group: a power of two, so that they are a subtree of any reduction.
  int64_t chunk = 1;
};

/// The most iterations in a chunk of a loop that reduces.
inline constexpr int64_t most_leaves = 2048;

/// `counts` are those of the phase's loop, if it has one, and none is 0.
Dispatch choose_dispatch(const CallFacts& call, const Phase& phase, const Shape& counts, const Target& target,
                         Role role);

/// Whether the program stores every element of an array before it loads any, so that the old ones do not matter.
bool overwrites(const Program& program, const HostValues& host, int array, const Shape& shape);

enum class ArgumentKind : std::uint8_t {
  host,      // part `axis` of host value `number`
  size,      // the size of `axis` of array `number`
  stride,    // the stride of that axis
  offset,    // where array `number` starts in its buffer
  count,     // the loop's count along `axis`
  chunk,     // see Dispatch
  entries,   // the entries that each iteration makes in the log of array `number`, if they need no counting
  capacity,  // the entries in the log of array `number`
  threads,   // the threads of the whole launch
  room,      // the entries in the journal's page for array `number`
  fuel,      // the most trips of an iteration's loops, while it speculates or another may have stopped
  visits,    // the most visits of an iteration to counter `number`
};

struct LaunchArgument {
  ArgumentKind kind;
  int number = 0;
  int axis = 0;

  bool operator==(const LaunchArgument&) const = default;
};

enum class BufferKind : std::uint8_t {
  array,      // array `number`
  cell,       // the value of statement `number`
  leaves,     // a leaf of total `number` for each group
  status,     // a uint64 that starts as 0, and takes a Fault
  cursors,    // for each iteration, an int64: the count of its entries, or their start, in the log of array `number`
  positions,  // the keys of that log
  values,     // its values
  gate,       // a uint64 that starts as 0, and takes the status's place while a launch speculates
  marks,      // for each element of array `number`, 0 or the number of an iteration plus 1
  saved_positions,  // the positions in a Journal::Page for array `number`
  saved_values,     // the old values in that page
  transcript,       // a narration's messages, each as the number of its statement and the bits of its values
  stretches,        // where each group's messages start in the transcript, and where the last group's room ends
  lengths,          // for each group, the words that its messages take, whether or not they had room
  faults,           // for each group, what the status is to other launches
  visit_starts,     // for each iteration, the number of its first visit to counter `number`
  visit_positions,  // the position of each visit's element
  visit_olds,       // the element as the visit finds it
  visit_outcomes,   // the element as the visit leaves it in a rehearsal, or what the visit has added to it
  visit_flags,      // whether the visit has changed the element there
};

struct LaunchBuffer {
  BufferKind kind;
  int number = 0;
  bool is_written = false;
};

/// A failed check with its index, a stop, a loop that ran out of fuel, or a store that found its journal full.
struct Fault {
  static constexpr int index_bits = 48;
  /// An index that is further from 0 is reported as this one.
  static constexpr int64_t furthest = (int64_t{1} << (index_bits - 1)) - 1;

  explicit Fault(uint64_t status)
      : statement(static_cast<Id>(status >> index_bits) - 1),
        index(static_cast<int64_t>(status & low_bits(index_bits)) - furthest) {}

  Id statement;
  int64_t index;
};

struct Lowered {
  ir::Kernel kernel;
  std::vector<LaunchArgument> arguments;
  std::vector<LaunchBuffer> buffers;
  DType mark_dtype;
  /// It names the kernel in the devices' tables. The Recording that keeps the kernel sets it.
  std::string key{};
};

/// Throws a ValueError if the kernel exceeds a limit of its family of devices.
Lowered lower(const Program& program, const Phase& phase, Variant variant);

}  // namespace isobit::lang
