#include "isobit/sorting.h"
#include "ops/pooling/filters.h"
#include "ops/pooling/kernels.h"
#include "ops/pooling/walk.h"

namespace isobit::ops::pooling {
namespace {

Array as_table(const Array& values) { return Array(graph::packed(values.impl())); }

struct MixKernel {
  struct Axis {
    int count;
    int firsts = -1;
    int shares = -1;
  };
  Walk walk;
  std::vector<Axis> axes;

  static Value mixed(const std::vector<Value>& x, Value share) {
    if (x.size() == 4) {
      const std::array weights = cubic_weights(share);
      return x[0] * weights[0] + x[1] * weights[1] + x[2] * weights[2] + x[3] * weights[3];
    }
    const Value step = x[1] - x[0];
    // The step from an infinity would turn it into NaN.
    return select(abs(step) < step.like_bits(infinity_bits(step.dtype())), x[0] + step * share,
                  x[0] * (1 - share) + x[1] * share);
  }

  /// `tap` has the source's indices before this axis, and the result's from there on.
  Value element(KernelBuilder& builder, const Walker& walker, Tap tap, int axis) const {
    if (axis == length(axes)) return walker.load(0, tap);
    const auto [count, firsts, shares] = axes[axis];
    if (count == 0) return element(builder, walker, tap, axis + 1);
    const Value at = tap.at[axis];
    const Value first = convert(builder.load({firsts, at}), at.dtype());
    std::vector<Value> x(count);
    for (int i = 0; i < count; ++i) {
      tap.at[axis] = count == 1 ? first : min(max(first + i, 0), walker.source_sizes[axis] - 1);
      x[i] = element(builder, walker, tap, axis + 1);
    }
    return count == 1 ? x[0] : mixed(x, builder.load({shares, at}));
  }

  void build(KernelBuilder& builder) const {
    Walker walker(builder, walk);
    walker.run({.start = [&](const Point& result) { return Fields{element(builder, walker, {result}, 0)}; }});
  }
};

struct MixOp {
  bool is_channels_last;
  /// The number of neighbours along each axis.
  std::vector<int> counts{};

  static const char* name() { return "interpolate"; }

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    WalkJob job{std::vector<Window>(counts.size(), {.size = 1}),
                false,
                {operands[0]},
                channels_second(results, is_channels_last)};
    if (std::ranges::max(counts) == 1) {
      job.sources[0] = job.sources[0].as_bits();
      job.results[0] = job.results[0].as_bits();
    }
    LaunchBuilder launch(plan, name(), 0, max_elements);
    MixKernel kernel{plan_walk(launch, plan.target, job), {}};
    int next = 1;
    for (const int count : counts) {
      MixKernel::Axis& axis = kernel.axes.emplace_back(MixKernel::Axis{count});
      if (count > 0) axis.firsts = launch.read(operands[next++]);
      if (count > 1) axis.shares = launch.read(operands[next++]);
    }
    launch.finish(kernel);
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

struct BandOp {
  bool transposes;
  static constexpr bool is_channels_last = true;

  const char* name() const { return transposes ? "interpolate_backward" : "interpolate"; }

  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const WalkJob job{{{.size = 1}}, transposes, {operands[0]}, channels_second(results, is_channels_last)};
    LaunchBuilder launch(plan, name(), 0, max_elements);
    const bool has_weights = operands.size() > 3;
    launch.finish(BandKernel{.walk = plan_walk(launch, plan.target, job),
                             .starts = launch.read(operands[1]),
                             .ends = launch.read(operands[2]),
                             .first_columns = has_weights ? launch.read(operands[3]) : -1,
                             .weights = has_weights ? launch.read(operands[4]) : -1,
                             .width = launch.pass(has_weights ? operands[4].view.shape[1] : 0)});
  }
};

}  // namespace

Array mix_neighbours(const Array& x, const std::vector<std::optional<Neighbours>>& axes, DType dtype) {
  MixOp op{is_channels_last(x)};
  std::vector operands{x};
  Shape shape = x.shape();
  for (const std::optional<Neighbours>& axis : axes) {
    if (axis) {
      shape[2 + op.counts.size()] = axis->first.size();
      operands.push_back(as_table(axis->first));
      if (axis->share) operands.push_back(as_table(*axis->share));
    }
    op.counts.push_back(axis ? axis->count : 0);
  }
  return operands.size() == 1 ? x : record_walk(op, operands, shape, {dtype})[0];
}

Array band_product(const Array& x, int axis, const Band& band, bool transposes, DType dtype) {
  Shape shape = x.shape();
  shape[axis] = transposes ? band.columns : band.first.size();
  // The axes before it count as samples, and those after it as channels.
  const int64_t outer = layout::element_count({shape.begin(), shape.begin() + axis});
  const int64_t inner = layout::element_count({shape.begin() + axis + 1, shape.end()});
  const Array columns = indices_below(band.columns, x);
  std::vector operands{matrix_transpose(reshape(x, {outer, x.shape()[axis], inner})),
                       as_table(transposes ? searchsorted(band.last, columns) : band.first),
                       as_table(transposes ? searchsorted(band.first, columns, Side::right) : band.last + 1)};
  if (band.weights) operands.insert(operands.end(), {as_table(band.first), as_table(*band.weights)});
  return reshape(matrix_transpose(record_walk(BandOp{transposes}, operands, {outer, inner, shape[axis]}, {dtype})[0]),
                 shape);
}

}  // namespace isobit::ops::pooling
