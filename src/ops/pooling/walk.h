#pragma once

// A walk computes each element of its results from a box of elements of its sources, which are its *taps*, in the same
// sample and channel. A forward pass walks the elements of a window, and a backward pass the windows that hold an
// element. Taps are taken one by one in row-major order, so no schedule changes a bit.

#include "ops/kernel_builder.h"
#include "ops/pooling/windows.h"

namespace isobit::ops::pooling {

using block::Fields;
/// An index for each spatial axis.
using Point = std::vector<Value>;

/// Indices along one axis: first, first + step, and so on.
struct Run {
  Value first;
  Value count;
  int64_t step = 1;
};

/// The elements that window number `at` holds, of an axis that has `size` elements and `windows` windows.
Run elements_of(const Window& window, Value at, Value size, Value windows);
/// The windows that hold element number `at`.
Run windows_of(const Window& window, Value at, Value size, Value windows);

/// How a kernel finds the elements of an array.
struct WalkPort {
  int memory = -1;
  DType dtype = bool_;
  Argument offset{};
  Argument last_position{};
  ir::ArgumentList strides{};
  /// These two describe neighbouring lanes.
  bool is_contiguous = false;
  bool is_aligned = false;
  /// It holds int64 positions, and the kernel moves them as pairs of int32, so that they do not halve its vectors.
  bool is_paired = false;
};

struct WalkSchedule {
  enum class Lanes : std::uint8_t {
    inner_channels,  // channels, whose vectors are the innermost loop
    outer_channels,  // channels, while the innermost loop runs along a row
    columns,         // neighbours along a row
  };
  Lanes along = Lanes::inner_channels;
  int lanes = 1;
  bool is_ragged = false;
  /// If so, the taps are few and known. A step of a backward pass then takes a *cell* of results, one stride wide,
  /// which share their loads.
  bool is_unrolled = false;
  DType index_dtype = int32;
};

struct Walk {
  WalkSchedule schedule;
  std::vector<Window> windows;
  bool is_backward;
  std::vector<WalkPort> sources{};
  std::vector<WalkPort> results{};
  Argument channels{};
  Argument steps_per_group{};
  ir::ArgumentList steps{};
  ir::ArgumentList source_sizes{};
  ir::ArgumentList result_sizes{};
};

struct WalkJob {
  std::vector<Window> windows;
  bool is_backward;
  /// Each is (batch, channels, spatial...). A source may have more axes after those, for which taps give indices.
  /// The second source and the second result, if there are any, hold positions.
  std::vector<Tensor> sources;
  std::vector<Tensor> results;
  bool may_unroll = true;
};

/// Chooses the schedule, and gives the launch its size and its arguments.
Walk plan_walk(LaunchBuilder& launch, const Target& target, WalkJob job);

struct Tap {
  /// With lanes along columns, the last index is a vector, and `first_column` is its first lane.
  Point at;
  Value first_column{};
  /// It does not exist if the tap is known to be inside the array.
  Value is_inside{};
};

/// What a walk computes. Each function is also given the place of the result.
struct Fold {
  std::function<Fields(const Point&)> start;
  /// In an unrolled walk, several results share a tap, and none is given.
  std::function<Fields(const Tap&, const Point&)> read;
  std::function<Fields(const Fields& so_far, const Fields& read, const Tap&, const Point&)> join;
  /// Gives a value for each result. Without it, they are the fields.
  std::function<Fields(const Fields&, const Point&)> finish{};
  /// The taps along an axis, in place of those that the windows give.
  std::function<Run(int axis, Value at)> run{};
};

class Walker {
 public:
  Walker(KernelBuilder& builder, const Walk& walk);

  const std::vector<Value> source_sizes;
  const std::vector<Value> result_sizes;

  void run(const Fold& fold);

  /// The number in every lane.
  Value vector(DType dtype, Scalar number) const { return builder_.constant({dtype, schedule_.lanes}, number); }
  /// The element, widened. It is 0 outside the array. A position has the index dtype.
  Value load(int source, const Tap& tap) const;
  /// The run that the windows give.
  Run run_along(int axis, Value at) const;

 private:
  void step(const Fold& fold, std::vector<Value> at);
  void loop(const Fold& fold, const Point& result);
  void unroll(const Fold& fold, const Point& cell);
  Tap unrolled_tap(const Point& cell, const Shape& offsets, Value& is_open) const;
  void store_cell(const Point& cell, const Shape& widths, const std::vector<Fields>& values) const;
  void store_row(const WalkPort& port, const Point& first, const std::vector<Value>& columns) const;

  Value index(Argument argument) const { return builder_.argument(argument, schedule_.index_dtype); }
  bool is_along_columns() const { return schedule_.along == WalkSchedule::Lanes::columns; }
  ir::Address address(const WalkPort& port, const Point& at) const;
  Value load_at(const WalkPort& port, const ir::Address& from) const;
  Value load_columns(const WalkPort& port, const Tap& tap) const;
  void store_at(const WalkPort& port, const ir::Address& to, Value value) const;

  KernelBuilder& builder_;
  const Walk& walk_;
  const WalkSchedule& schedule_;
  Value sample_;
  Value channel_;
};

/// How many results of a cell lie along an axis.
inline int64_t cell_width(const Window& window, bool is_backward) { return is_backward ? window.stride : 1; }
/// Where an unrolled walk's taps lie along an axis: from the window's start, or from the window of the cell's number.
Shape tap_offsets(const Window& window, bool is_backward);

}  // namespace isobit::ops::pooling
