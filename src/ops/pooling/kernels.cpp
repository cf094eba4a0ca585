#include "ops/pooling/kernels.h"

#include "ops/pooling/walk.h"

namespace isobit::ops::pooling {
namespace {

Value row_major_position(const Point& at, const std::vector<Value>& sizes) {
  Value position = at[0];
  for (int axis = 1; axis < length(at); ++axis) position = position * sizes[axis] + at[axis];
  return position;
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

struct WindowOp {
  enum class Kind : std::uint8_t { maxima, averages, overlap };
  Kind kind;
  bool is_backward;
  bool is_channels_last;
  std::vector<Window> windows;
  Divisor divisor{};

  const char* name() const {
    if (kind == Kind::maxima) return is_backward ? "max_pool_backward" : "max_pool";
    return kind == Kind::overlap ? "fold" : is_backward ? "avg_pool_backward" : "avg_pool";
  }

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    LaunchBuilder launch(plan, name(), 0, max_elements);
    const Walk walk = plan_walk(launch, plan.target,
                                {.windows = windows,
                                 .is_backward = is_backward,
                                 .sources = {operands.begin(), operands.end()},
                                 .results = channels_second(results, is_channels_last),
                                 .may_unroll = kind != Kind::overlap});
    if (kind == Kind::overlap) return launch.finish(OverlapKernel{walk});
    if (kind == Kind::maxima)
      return is_backward ? launch.finish(MaximaBackwardKernel{walk}) : launch.finish(MaximaKernel{walk});
    launch.finish(AveragesKernel{walk, divisor.counts_padding, divisor.fixed != 0, launch.pass(divisor.fixed)});
  }
};

}  // namespace

std::vector<Array> window_maxima(const Array& x, const Windowing& over, bool wants_positions) {
  return record_walk(WindowOp{WindowOp::Kind::maxima, false, is_channels_last(x), over.windows}, {x}, over.shape,
                     wants_positions ? std::vector{x.dtype(), int64} : std::vector{x.dtype()});
}

Array window_maxima_backward(const Array& gradient, const Array& positions, const std::vector<Window>& windows,
                             const Shape& shape) {
  return record_walk(WindowOp{WindowOp::Kind::maxima, true, is_channels_last(positions), windows},
                     {gradient, positions}, shape, {gradient.dtype()})[0];
}

Array window_averages(const Array& x, const Windowing& over, Divisor divisor) {
  return record_walk(WindowOp{WindowOp::Kind::averages, false, is_channels_last(x), over.windows, divisor}, {x},
                     over.shape, {x.dtype()})[0];
}

Array window_averages_backward(const Array& gradient, const std::vector<Window>& windows, const Shape& shape,
                               Divisor divisor) {
  return record_walk(WindowOp{WindowOp::Kind::averages, true, is_channels_last(gradient), windows, divisor}, {gradient},
                     shape, {gradient.dtype()})[0];
}

Array overlap_added(const Array& windows_first, const std::vector<Window>& windows, const Shape& shape) {
  return record_walk(WindowOp{WindowOp::Kind::overlap, true, false, windows}, {windows_first}, shape,
                     {windows_first.dtype()})[0];
}

}  // namespace isobit::ops::pooling
