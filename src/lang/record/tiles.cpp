#include <utility>

#include "block/mma.h"
#include "lang/record/precision.h"
#include "lang/record/recorder.h"
#include "layout/view.h"
#include "math/ops.h"

namespace isobit::lang {
namespace {

constexpr int most_registers = 512;
constexpr int most_tile_rank = 4;

Value view_generated(const Statement& own, const Shape& shape, const Axes& axes) {
  if (own.kind == Kind::apply) {
    std::vector<Value> operands;
    for (const Id id : own.operands) {
      const Value operand = value_of(id);
      operands.push_back(operand.shape().empty() ? operand : view_of(operand, shape, axes));
    }
    return apply_as(*own.op, operands, own.dtype);
  }
  const Axes nothing(shape.size(), -1);
  if (own.kind == Kind::view) return view_of(value_of(own.operands[0]), shape, nothing);
  const auto* axis = std::ranges::find(axes, own.axis);
  if (axis == axes.end()) return view_of(astype(0, int64), shape, nothing);
  return append({.kind = Kind::iota,
                 .dtype = int64,
                 .axis = static_cast<int>(axis - axes.begin()),
                 .placement = choose_placement("tile", shape, int32),
                 .generating_cost = 1});
}

}  // namespace

layout::Placement choose_placement(std::string_view op, const Shape& shape, DType dtype,
                                   const tile::MaybeLayout& named) {
  Recorder& recorder = Recorder::current();
  const Id loop = recorder.parallel_loop();
  require(loop != none && recorder.program()[loop].slot > 0, "{}: tiles exist only in a loop over tile.programs", op);
  require(!shape.empty() && length(shape) <= most_tile_rank, "{}: a tile has 1 to {} axes, and {} has not", op,
          most_tile_rank, shape);
  layout::check_powers_of_two(op, "a tile's shape", shape);
  const auto [warps, warp_size] = recorder.threads;
  // Indices, masks and float32 values share a layout, so that they meet with no conversion.
  const layout::Placement placement =
      named ? layout::to_placement(*named)
            : layout::usual_placement(shape, dtype == bool_ || dtype == int64 ? 4 : itemsize(dtype), warps * warp_size,
                                      warp_size);
  if (named) {
    const Shape counts = named->input_shape();
    require(named->shape() == shape, "{}: the layout is for a tile of {}, not {}; make one for this shape", op,
            named->shape(), shape);
    require(counts[1] == warp_size && counts[2] == warps,
            "{}: the layout has {} warps of {}, and the programs have {} of {}; pass those to tile.programs", op,
            counts[2], counts[1], warps, warp_size);
    require(placement.holds_everything(), "{}: a layout must hold every element of {}, and this does not; add vectors",
            op, shape);
  }
  require(placement.register_count() <= most_registers,
          "{}: a tile of {} puts {} elements in each thread, past the limit of {}; use a smaller one, or more warps",
          op, shape, placement.register_count(), most_registers);
  return placement;
}

Value view_of(const Value& source, const Shape& shape, const Axes& axes) {
  const Statement own = statement_of(source);
  // Axes of size 1 follow nothing, so that equal views are one statement.
  Axes followed = axes;
  bool changes = shape != own.shape();
  for (int axis = 0; axis < length(shape); ++axis) {
    if (followed[axis] >= 0 && own.shape()[followed[axis]] == 1) followed[axis] = -1;
    changes = changes || (shape[axis] > 1 && followed[axis] != axis);
  }
  if (!changes) return source;
  if (shape.empty()) return append({.kind = Kind::item, .dtype = own.dtype, .operands = {id_of(source)}});
  if (own.is_generated()) return view_generated(own, shape, followed);

  Statement view{.kind = Kind::view,
                 .dtype = own.dtype,
                 .operands = {id_of(source)},
                 .integers = followed,
                 .placement = choose_placement("tile", shape, own.dtype),
                 .generating_cost = own.is_tile() ? -1 : 0};
  view.is_anchored = own.is_anchored && layout::element_count(shape) == layout::element_count(own.shape());
  if (view.is_anchored) view.placement = own.placement.seen_as(shape, followed);
  return append(std::move(view));
}

}  // namespace isobit::lang

namespace isobit::tile {
namespace {

using lang::append;
using lang::id_of;
using lang::Kind;
using lang::Statement;

Statement tile_statement(std::string_view op, const Value& tile) {
  require<TypeError>(!tile.shape().empty(), "{}: takes a tile, not one number", op);
  return lang::statement_of(tile);
}

Value anchored(Statement statement, layout::Placement placement) {
  statement.placement = std::move(placement);
  statement.is_anchored = true;
  return append(std::move(statement));
}

Value reduce(const math::Reduction& reduction, const Value& tile, std::optional<int64_t> axis, bool keepdims) {
  const auto again = [&](const std::vector<Value>& x) { return reduce(reduction, x[0], axis, keepdims); };
  if (const auto result = lang::with_fixed_dtypes({tile}, again)) return *result;
  const int rank = length(tile_statement(reduction.name, tile).shape());
  const DType dtype = &reduction == &math::sum_reduction ? math::sum_dtype(tile.dtype()) : tile.dtype();
  require<TypeError>(!is_complex(dtype) || reduction.rounds,
                     "{}: does not take {}, which has no order; take abs or real first", reduction.name, dtype);
  const int only = axis ? layout::checked_axis(reduction.name, *axis, rank) : -1;
  Value total = astype(tile, math::accumulator_dtype(dtype));
  Shape shape;
  Axes axes;
  for (int each = rank - 1; each >= 0; --each) {
    const bool is_reduced = only < 0 || each == only;
    if (is_reduced) {
      total = anchored({.kind = Kind::reduce,
                        .dtype = total.dtype(),
                        .operands = {id_of(total)},
                        .axis = each,
                        .reduction = &reduction},
                       lang::statement_of(total).placement.reduced(each));
    }
    if (is_reduced && !keepdims) continue;
    shape.insert(shape.begin(), total.shape()[each]);
    axes.insert(axes.begin(), each);
  }
  return astype(lang::view_of(total, shape, axes), dtype);
}

/// The dtype that the operands promote to, and the order.
block::MatmulOrder check_operands(const Value& a, const Value& b, Ordering ordering) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  require(left.size() == 2 && right.size() == 2, "dot: takes tiles of two axes, not {} and {}", left, right);
  require(left[1] == right[0], "dot: {} and {} differ in the inner size; is one transposed?", left, right);
  const DType dtype = math::common_dtype("dot", std::array{a.dtype(), b.dtype()}, {});
  require<TypeError>(dtype != bool_ && !is_complex(dtype),
                     "dot: takes integers and real floats, not {}; cast with astype", dtype);
  const mma::Order* unit = mma::checked_order("dot", ordering, dtype);
  // One step of both operands must fit in shared memory.
  const int longest_side = unit != nullptr ? 512 : 2048;
  require(std::max(left[0], right[1]) <= longest_side,
          "dot: {} by {} has a side past the limit of {}; use smaller tiles", left, right, longest_side);
  if (unit != nullptr && left[1] < unit->products)
    fail("dot: the ordering '{}' takes {} values of k at a time, and K is {}; load more, with clip=True at the end",
         unit->name, unit->products, left[1]);
  return {dtype, unit};
}

Value chain(const Value& a, const Value& b, const Value& sums, const block::DotRange& range) {
  const mma::Order* unit = range.order.unit;
  const DType dtype = unit != nullptr ? range.order.dtype : sums.dtype();
  Statement dot = lang::like(sums, Kind::dot, lang::ids_of({astype(a, dtype), astype(b, dtype), sums}));
  dot.integers = {range.first, range.count};
  dot.order = unit;
  if (unit == nullptr) return append(std::move(dot));
  // On every device, the result lies as the order's own instruction leaves it.
  for (const mma::Instruction* each : mma::matching(mma::named(""), unit, dtype)) {
    if (const auto native = block::native_placement(*each, dot.shape(), dot.placement.thread_count()))
      return anchored(dot, *native);
  }
  return append(std::move(dot));
}

}  // namespace

Layout layout_of(const Value& tile) {
  return to_layout(tile_statement("layout", tile).placement, lang::Recorder::current().threads.warp_size);
}

Value arange(int64_t size) {
  return append({.kind = Kind::iota,
                 .dtype = int64,
                 .placement = lang::choose_placement("tile.arange", {size}, int32),
                 .generating_cost = 1});
}

Value full(const Shape& shape, const Value& value, DType dtype, const MaybeLayout& layout) {
  lang::choose_placement("tile.full", shape, dtype, layout);
  const Value tile = broadcast_to(astype(value, dtype), shape);
  return layout ? convert_layout(tile, *layout) : tile;
}

Value broadcast_to(const Value& tile, const Shape& shape) {
  const Shape own = tile.shape();
  require(layout::broadcast_shapes(own, shape) == shape, "broadcast_to: a tile of {} does not broadcast to {}", own,
          shape);
  Axes axes(shape.size());
  for (int axis = 0; axis < length(axes); ++axis) axes[axis] = std::max(axis - (length(shape) - length(own)), -1);
  return lang::view_of(lang::settled(tile), shape, axes);
}

Value expand_dims(const Value& tile, int64_t axis) {
  Shape shape = tile.shape();
  Axes axes = layout::axes_in_order(length(shape));
  const int at = layout::checked_axis("expand_dims", axis, length(shape) + 1);
  shape.insert(shape.begin() + at, 1);
  axes.insert(axes.begin() + at, -1);
  return lang::view_of(lang::settled(tile), shape, axes);
}

Value permute_dims(const Value& tile, const Axes& axes) {
  const Shape shape = tile.shape();
  Axes order;
  for (const int64_t axis : axes) order.push_back(layout::checked_axis("permute_dims", axis, length(shape)));
  require<AxisError>(std::ranges::is_permutation(order, layout::axes_in_order(length(shape))),
                     "permute_dims: {} must list each axis of {} once", axes, shape);
  return lang::view_of(tile, layout::permuted(shape, order), order);
}

Value transpose(const Value& tile) {
  Axes axes = layout::axes_in_order(length(tile.shape()));
  std::ranges::reverse(axes);
  return permute_dims(tile, axes);
}

Value sum(const Value& tile, std::optional<int64_t> axis, bool keepdims) {
  return reduce(math::sum_reduction, tile, axis, keepdims);
}
Value max(const Value& tile, std::optional<int64_t> axis, bool keepdims) {
  return reduce(math::max_reduction, tile, axis, keepdims);
}
Value min(const Value& tile, std::optional<int64_t> axis, bool keepdims) {
  return reduce(math::min_reduction, tile, axis, keepdims);
}

Value dot(const Value& a, const Value& b, Ordering ordering) {
  if (const auto result = lang::with_fixed_dtypes({a, b}, [&](const auto& x) { return dot(x[0], x[1], ordering); }))
    return *result;
  const block::MatmulOrder order = check_operands(a, b, ordering);
  const int64_t depth = a.shape()[1];
  const Value zeros = tile::full({a.shape()[0], b.shape()[1]}, 0, widened(order.dtype));
  if (order.unit != nullptr) return astype(chain(a, b, zeros, {order, 0, depth}), order.dtype);
  std::vector<Value> runs;
  for (int64_t first = 0; first < depth; first += block::matmul_run)
    runs.push_back(chain(a, b, zeros, {order, first, std::min<int64_t>(depth, block::matmul_run)}));
  for (std::size_t step = 1; step < runs.size(); step *= 2) {
    for (std::size_t i = 0; i < runs.size(); i += 2 * step) runs[i] = lang::apply("add", {runs[i], runs[i + step]});
  }
  return astype(lang::apply("add", {runs[0], 0}), order.dtype);
}

Value dot(const Value& a, const Value& b, const Value& sums, Ordering ordering) {
  const auto again = [&](const std::vector<Value>& x) { return dot(x[0], x[1], x[2], ordering); };
  if (const auto result = lang::with_fixed_dtypes({a, b, sums}, again)) return *result;
  const block::MatmulOrder order = check_operands(a, b, ordering);
  const Shape shape{a.shape()[0], b.shape()[1]};
  const int64_t depth = a.shape()[1];
  require(sums.shape() == shape, "dot: the product is {}, and the sums are {}", shape, sums.shape());
  require<TypeError>(sums.dtype() == widened(order.dtype),
                     "dot: these operands add up in {}, and the sums are {}; cast with astype", widened(order.dtype),
                     sums.dtype());
  require(order.unit != nullptr || depth <= block::matmul_run,
          "dot: a chain has at most {} links, not {}; leave the sums out, or cut K", block::matmul_run, depth);
  return chain(a, b, sums, {order, 0, depth});
}

Value convert_layout(const Value& tile, const Layout& layout) {
  const Statement own = tile_statement("convert_layout", tile);
  return anchored({.kind = Kind::convert, .dtype = own.dtype, .operands = {id_of(tile)}},
                  lang::choose_placement("convert_layout", own.shape(), own.dtype, layout));
}

Value extract_slice(const Value& tile, const Shape& offsets, const Shape& shape, const MaybeLayout& layout) {
  const Statement own = tile_statement("extract_slice", tile);
  std::optional<layout::Placement> named;
  if (layout) named = lang::choose_placement("extract_slice", shape, own.dtype, layout);
  return anchored({.kind = Kind::slice, .dtype = own.dtype, .operands = {id_of(tile)}, .integers = offsets},
                  layout::slice_placement(own.placement, offsets, shape, named));
}

Value concat(const std::vector<Value>& tiles, int64_t axis) {
  if (const auto result = lang::with_fixed_dtypes(tiles, [&](const auto& x) { return concat(x, axis); }))
    return *result;
  require(std::has_single_bit(tiles.size()), "concat: takes a power of two of tiles, not {}", tiles.size());
  const Statement first = tile_statement("concat", tiles[0]);
  for (const Value& tile : tiles) {
    const Statement own = tile_statement("concat", tile);
    require(own.shape() == first.shape() && own.dtype == first.dtype, "concat: tiles of {} {} and {} {} are not alike",
            first.shape(), first.dtype, own.shape(), own.dtype);
    require(own.placement == first.placement || !own.is_anchored,
            "concat: moves no data, so the tiles need one layout; use convert_layout first");
  }
  const int own_axis = layout::checked_axis("concat", axis, length(first.shape()));
  const layout::Placement whole = layout::concat_placement(first.placement, own_axis, length(tiles));
  return anchored({.kind = Kind::concat, .dtype = first.dtype, .operands = lang::ids_of(tiles), .axis = own_axis},
                  lang::choose_placement("concat", whole.shape, first.dtype,
                                         to_layout(whole, lang::Recorder::current().threads.warp_size)));
}

}  // namespace isobit::tile
