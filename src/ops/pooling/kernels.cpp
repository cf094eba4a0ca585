#include "ops/pooling/kernels.h"

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/sorting.h"
#include "ops/pooling/walk.h"

namespace isobit::ops::pooling {
namespace {

Value row_major_position(const Point& at, const std::vector<Value>& sizes) {
  Value position = at[0];
  for (int axis = 1; axis < length(at); ++axis) position = position * sizes[axis] + at[axis];
  return position;
}

/// Adds up what `term` gives for each tap, from +0. So the +0 of a tap outside the array changes nothing.
Fold summing(const Walker& walker, DType dtype, const std::function<Value(const Tap&, const Point&)>& term) {
  return {
      .start = [&walker, dtype](const Point&) { return Fields{walker.vector(widened(dtype), 0)}; },
      .read = [term](const Tap& tap, const Point& result) { return Fields{term(tap, result)}; },
      .join = [](const Fields& sum, const Fields& read, const Tap&, const Point&) { return Fields{sum[0] + read[0]}; }};
}

struct MaximaKernel {
  Walk walk;

  void build(KernelBuilder& builder) const {
    Walker walker(builder, walk);
    const DType dtype = widened(walk.sources[0].dtype);
    const bool wants_positions = walk.results.size() > 1;
    const auto start = [&](const Point& result) {
      Fields best{walker.vector(dtype, 0).like_bits(lowest_bits(dtype))};
      if (!wants_positions) return best;
      Point first = result;
      for (int axis = 0; axis < length(first); ++axis) first[axis] = walker.run_along(axis, result[axis]).first;
      best.push_back(splat(row_major_position(first, walker.source_sizes), best[0].lanes()));
      return best;
    };
    const auto join = [&](const Fields& best, const Fields& read, const Tap& tap, const Point&) {
      Value wins = is_float(dtype) ? (read[0] > best[0]) | is_nan(read[0]) : read[0] > best[0];
      if (tap.is_inside.exists()) wins = wins & tap.is_inside;
      Fields next{select(wins, read[0], best[0])};
      if (wants_positions) next.push_back(select(wins, row_major_position(tap.at, walker.source_sizes), best[1]));
      return next;
    };
    walker.run({.start = start,
                .read = [&](const Tap& tap, const Point&) { return Fields{walker.load(0, tap)}; },
                .join = join,
                .finish =
                    [&](Fields best, const Point&) {
                      if (is_float(dtype)) best[0] = canonical(best[0]);
                      return best;
                    }});
  }
};

struct MaximaBackwardKernel {
  Walk walk;

  void build(KernelBuilder& builder) const {
    Walker walker(builder, walk);
    Fold fold = summing(walker, walk.sources[0].dtype, {});
    fold.read = [&](const Tap& tap, const Point&) { return Fields{walker.load(0, tap), walker.load(1, tap)}; };
    fold.join = [&](const Fields& sum, const Fields& read, const Tap&, const Point& result) {
      return Fields{sum[0] + select(read[1] == row_major_position(result, walker.result_sizes), read[0], 0)};
    };
    walker.run(fold);
  }
};

struct AveragesKernel {
  Walk walk;
  bool counts_padding;
  bool has_fixed_divisor;
  Argument fixed_divisor;

  Value divisor(KernelBuilder& builder, const Walker& walker, const Point& at) const {
    const DType dtype = widened(walk.sources[0].dtype);
    if (has_fixed_divisor) return convert(builder.argument(fixed_divisor), dtype);
    const std::vector<Value>& sizes = walk.is_backward ? walker.result_sizes : walker.source_sizes;
    const std::vector<Value>& counts = walk.is_backward ? walker.source_sizes : walker.result_sizes;
    Value product = builder.constant({dtype}, 1);
    for (int axis = 0; axis < length(at); ++axis) {
      const Window& window = walk.windows[axis];
      const Value count = counts_padding ? min(sizes[axis] + 2 * window.padding - at[axis] * window.stride, window.size)
                                         : elements_of(window, at[axis], sizes[axis], counts[axis]).count;
      // A window outside the array must not turn its 0 into NaN.
      product = product * convert(max(count, 1), dtype);
    }
    return product;
  }

  void build(KernelBuilder& builder) const {
    Walker walker(builder, walk);
    Fold fold = summing(walker, walk.sources[0].dtype, [&](const Tap& tap, const Point&) {
      return walk.is_backward ? walker.load(0, tap) / divisor(builder, walker, tap.at) : walker.load(0, tap);
    });
    if (!walk.is_backward)
      fold.finish = [&](const Fields& sum, const Point& at) { return Fields{sum[0] / divisor(builder, walker, at)}; };
    walker.run(fold);
  }
};

struct OverlapKernel {
  Walk walk;

  void build(KernelBuilder& builder) const {
    Walker walker(builder, walk);
    Fold fold = summing(walker, walk.sources[0].dtype, [&](Tap tap, const Point& result) {
      for (int axis = 0; axis < length(result); ++axis) {
        const Window& window = walk.windows[axis];
        const Value distance = result[axis] + window.padding - tap.at[axis] * window.stride;
        tap.at.push_back(block::divide(distance, window.dilation).first);
      }
      return walker.load(0, tap);
    });
    // The places within a window go up, so the windows go down.
    fold.run = [&](int axis, Value at) {
      const Run up = walker.run_along(axis, at);
      return Run{up.first + (up.count - 1) * up.step, up.count, -up.step};
    };
    walker.run(fold);
  }
};

struct BandKernel {
  Walk walk;
  /// For each result, the first tap and the one after the last.
  int starts;
  int ends;
  /// These two are -1 if there are no weights.
  int first_columns;
  int weights;
  Argument width;

  void build(KernelBuilder& builder) const {
    Walker walker(builder, walk);
    const DType index_dtype = walk.schedule.index_dtype;
    const auto entry = [&](int table, Value at) { return convert(builder.load({table, at}), index_dtype); };
    Fold fold = summing(walker, walk.sources[0].dtype, [&](const Tap& tap, const Point& result) {
      if (weights < 0) return walker.load(0, tap);
      const Value row = walk.is_backward ? tap.at[0] : result[0];
      const Value column = walk.is_backward ? result[0] : tap.at[0];
      const Value place = convert(row, int64) * builder.argument(width) + convert(column, int64);
      return walker.load(0, tap) * builder.load({weights, place - builder.load({first_columns, row})});
    });
    fold.run = [&](int /*axis*/, Value at) { return Run{entry(starts, at), entry(ends, at) - entry(starts, at)}; };
    walker.run(fold);
  }
};

struct WalkOp {
  enum class Kind : std::uint8_t { maxima, averages, overlap, band };
  Kind kind;
  bool is_backward;
  bool is_channels_last;
  std::vector<Window> windows;
  Divisor divisor{};

  const char* name() const {
    if (kind == Kind::maxima) return is_backward ? "max_pool_backward" : "max_pool";
    if (kind == Kind::averages) return is_backward ? "avg_pool_backward" : "avg_pool";
    return kind == Kind::overlap ? "fold" : is_backward ? "interpolate_backward" : "interpolate";
  }

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    WalkJob job{windows, is_backward, {operands[0]}, {}, kind == Kind::maxima || kind == Kind::averages};
    if (kind == Kind::maxima && is_backward) job.sources.push_back(operands[1]);
    const Axes back = undone(memory_order(2 + length(windows), is_channels_last));
    for (const auto& [slot, dtype, view] : results)
      job.results.push_back({slot, dtype, {layout::permuted(view.shape, back), layout::permuted(view.strides, back)}});
    LaunchBuilder launch(plan, name(), 0, max_elements);
    const Walk walk = plan_walk(launch, plan.target, std::move(job));
    if (kind == Kind::overlap) return launch.finish(OverlapKernel{walk});
    if (kind == Kind::maxima)
      return is_backward ? launch.finish(MaximaBackwardKernel{walk}) : launch.finish(MaximaKernel{walk});
    if (kind == Kind::averages)
      return launch.finish(
          AveragesKernel{walk, divisor.counts_padding, divisor.fixed != 0, launch.pass(divisor.fixed)});
    const bool has_weights = operands.size() > 3;
    launch.finish(BandKernel{.walk = walk,
                             .starts = launch.read(operands[1]),
                             .ends = launch.read(operands[2]),
                             .first_columns = has_weights ? launch.read(operands[3]) : -1,
                             .weights = has_weights ? launch.read(operands[4]) : -1,
                             .width = launch.pass(has_weights ? operands[4].view.shape[1] : 0)});
  }
};

/// Gives a result of `shape` for each dtype. One that has no taps is zeros.
std::vector<Array> record_walk(const WalkOp& walk, const std::vector<Array>& operands, const Shape& shape,
                               const std::vector<DType>& dtypes) {
  const Device device = operands[0].device();
  std::vector<Array> results;
  if (layout::element_count(shape) == 0 || operands[0].size() == 0) {
    for (const DType dtype : dtypes) results.push_back(zeros(shape, {dtype, device}));
    return results;
  }
  const Axes order = memory_order(length(shape), walk.is_channels_last);
  graph::Op op{walk.name(), {}, walk};
  for (const DType dtype : dtypes) op.results.push_back({layout::permuted(shape, order), dtype});
  std::vector<graph::Ref> refs;
  refs.reserve(operands.size());
  for (const Array& operand : operands) refs.push_back(operand.impl());
  for (graph::Ref& result : graph::record(std::move(op), std::move(refs), device.impl()))
    results.push_back(permute_dims(Array(std::move(result)), undone(order)));
  return results;
}

}  // namespace

std::vector<Array> window_maxima(const Array& x, const Windowing& over, bool wants_positions) {
  return record_walk({WalkOp::Kind::maxima, false, is_channels_last(x), over.windows}, {x}, over.shape,
                     wants_positions ? std::vector{x.dtype(), int64} : std::vector{x.dtype()});
}

Array window_maxima_backward(const Array& gradient, const Array& positions, const std::vector<Window>& windows,
                             const Shape& shape) {
  return record_walk({WalkOp::Kind::maxima, true, is_channels_last(positions), windows}, {gradient, positions}, shape,
                     {gradient.dtype()})[0];
}

Array window_averages(const Array& x, const Windowing& over, Divisor divisor) {
  return record_walk({WalkOp::Kind::averages, false, is_channels_last(x), over.windows, divisor}, {x}, over.shape,
                     {x.dtype()})[0];
}

Array window_averages_backward(const Array& gradient, const std::vector<Window>& windows, const Shape& shape,
                               Divisor divisor) {
  return record_walk({WalkOp::Kind::averages, true, is_channels_last(gradient), windows, divisor}, {gradient}, shape,
                     {gradient.dtype()})[0];
}

Array overlap_added(const Array& windows_first, const std::vector<Window>& windows, const Shape& shape) {
  return record_walk({WalkOp::Kind::overlap, true, false, windows}, {windows_first}, shape, {windows_first.dtype()})[0];
}

Array band_product(const Array& x, int axis, const Band& band, bool transposes, DType dtype) {
  Shape shape = x.shape();
  shape[axis] = transposes ? band.columns : band.first.size();
  // The axes before it count as samples, and those after it as channels.
  const int64_t outer = layout::element_count({shape.begin(), shape.begin() + axis});
  const int64_t inner = layout::element_count({shape.begin() + axis + 1, shape.end()});
  const auto table = [](const Array& values) { return Array(graph::packed(values.impl())); };
  const Array columns = indices_below(band.columns, x);
  std::vector operands{matrix_transpose(reshape(x, {outer, x.shape()[axis], inner})),
                       table(transposes ? searchsorted(band.last, columns) : band.first),
                       table(transposes ? searchsorted(band.first, columns, Side::right) : band.last + 1)};
  if (band.weights) operands.insert(operands.end(), {table(band.first), table(*band.weights)});
  const WalkOp walk{WalkOp::Kind::band, transposes, true, {{.size = 1}}};
  return reshape(matrix_transpose(record_walk(walk, operands, {outer, inner, shape[axis]}, {dtype})[0]), shape);
}

}  // namespace isobit::ops::pooling
