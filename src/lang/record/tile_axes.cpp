#include <utility>

#include "lang/record/local_arrays.h"
#include "lang/record/precision.h"
#include "layout/view.h"
#include "math/leaves.h"

// The ops on tiles in which an element's position counts: reshapes, scans, the places of extremes, and picks.
namespace isobit::tile {
namespace {

using lang::Kind;

/// The index along one axis, for each element of a tile of this shape.
Value index_along(const Shape& shape, int axis) {
  Axes axes(shape.size(), -1);
  axes[axis] = 0;
  return lang::view_of(arange(shape[axis]), shape, axes);
}

Value row_major_positions(const Shape& shape) {
  Value positions = index_along(shape, 0);
  for (int axis = 1; axis < length(shape); ++axis)
    positions = lang::apply("add", {lang::apply("multiply", {positions, shape[axis]}), index_along(shape, axis)});
  return positions;
}

/// What follows from indices alone stays a formula, so that proofs can follow it.
Value reshape_generated(const lang::Statement& own, const Shape& shape) {
  if (own.kind == Kind::view) return broadcast_to(lang::value_of(own.operands[0]), shape);
  if (own.kind == Kind::iota) {
    const Value positions = row_major_positions(shape);
    const int shift = layout::first_bit(own.shape(), own.axis);
    const Value high = shift > 0 ? lang::apply("bitwise_right_shift", {positions, shift}) : positions;
    return own.axis > 0 ? lang::apply("bitwise_and", {high, own.shape()[own.axis] - 1}) : high;
  }
  std::vector<Value> operands;
  for (const lang::Id id : own.operands) {
    const Value operand = lang::value_of(id);
    operands.push_back(operand.shape().empty() ? operand : reshape(operand, shape));
  }
  return lang::apply_as(*own.op, operands, own.dtype);
}

Shape with_size_filled_in(Shape shape, const Shape& own) {
  const Shape given = shape;
  auto* open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  layout::check_powers_of_two("reshape", "a tile's shape", shape);
  if (open != shape.end()) *open = layout::element_count(own) / layout::element_count(shape);
  require(layout::element_count(shape) == layout::element_count(own),
          "reshape: a tile of {} has {} elements, which do not fill {}", own, layout::element_count(own), given);
  return shape;
}

int tile_rank(std::string_view op, const Value& tile) {
  require<TypeError>(!tile.shape().empty(), "{}: takes a tile, not one number", op);
  return length(tile.shape());
}

void require_ordered(std::string_view op, const Value& tile) {
  require<TypeError>(!is_complex(tile.dtype()), "{}: does not take {}, which has no order; take abs or real first", op,
                     tile.dtype());
}

Value scan_tile(std::string_view op, const math::Reduction& reduction, const Value& tile, std::optional<int64_t> axis) {
  const auto again = [&](const std::vector<Value>& x) { return scan_tile(op, reduction, x[0], axis); };
  if (const auto result = lang::with_fixed_dtypes({tile}, again)) return *result;
  const int rank = tile_rank(op, tile);
  require(axis || rank == 1, "{}: a tile of {} has more than one axis; name one with axis=", op, tile.shape());
  if (!reduction.rounds) require_ordered(op, tile);
  const DType dtype = reduction.rounds ? math::sum_dtype(tile.dtype()) : tile.dtype();
  const Value elements = astype(tile, math::accumulator_dtype(dtype));
  lang::Statement scan = lang::like(elements, Kind::scan, {lang::id_of(elements)});
  scan.axis = layout::checked_axis(op, axis.value_or(0), rank);
  scan.reduction = &reduction;
  return astype(lang::append(std::move(scan)), dtype);
}

Value place_of_extreme(std::string_view op, decltype(&max) extreme, const Value& tile, std::optional<int64_t> axis,
                       bool keepdims) {
  const int rank = tile_rank(op, tile);
  require_ordered(op, tile);
  const Shape shape = tile.shape();
  const int only = axis ? layout::checked_axis(op, *axis, rank) : -1;
  const Value positions = axis ? index_along(shape, only) : row_major_positions(shape);
  const int64_t last = (axis ? shape[only] : layout::element_count(shape)) - 1;
  // If there is a NaN, the extreme is one, and equals nothing.
  Value is_extreme = lang::apply("equal", {tile, extreme(tile, axis, axis.has_value())});
  if (is_float(tile.dtype())) is_extreme = lang::apply("logical_or", {is_extreme, lang::apply("isnan", {tile})});
  return astype(min(lang::apply("where", {is_extreme, astype(positions, int32), last}), axis, keepdims), int64);
}

}  // namespace

Value reshape(const Value& tile, const Shape& shape) {
  const Shape sizes = with_size_filled_in(shape, tile.shape());
  if (layout::element_count(sizes) == 1) return lang::view_of(lang::settled(tile), sizes, Axes(sizes.size(), -1));
  const lang::Statement own = lang::statement_of(tile);
  if (sizes == own.shape()) return tile;
  if (const auto result = lang::with_fixed_dtypes({tile}, [&](const auto& x) { return reshape(x[0], sizes); }))
    return *result;
  layout::Placement placement = lang::choose_placement("reshape", sizes, own.dtype);
  if (own.is_generated()) return reshape_generated(own, sizes);
  // Vectors are row-major positions, which a reshape keeps.
  if (own.is_anchored) placement = {sizes, own.placement.registers, own.placement.threads};
  return lang::append({.kind = Kind::reshape,
                       .dtype = own.dtype,
                       .operands = {lang::id_of(tile)},
                       .placement = std::move(placement),
                       .is_anchored = own.is_anchored});
}

Value cumulative_sum(const Value& tile, std::optional<int64_t> axis) {
  return scan_tile("cumulative_sum", math::sum_reduction, tile, axis);
}
Value cumulative_prod(const Value& tile, std::optional<int64_t> axis) {
  return scan_tile("cumulative_prod", math::product_for(tile.dtype()), tile, axis);
}
Value cumulative_max(const Value& tile, std::optional<int64_t> axis) {
  return scan_tile("cumulative_max", math::max_reduction, tile, axis);
}
Value cumulative_min(const Value& tile, std::optional<int64_t> axis) {
  return scan_tile("cumulative_min", math::min_reduction, tile, axis);
}

Value argmax(const Value& tile, std::optional<int64_t> axis, bool keepdims) {
  return place_of_extreme("argmax", max, tile, axis, keepdims);
}
Value argmin(const Value& tile, std::optional<int64_t> axis, bool keepdims) {
  return place_of_extreme("argmin", min, tile, axis, keepdims);
}

Value take_along_axis(const Value& tile, const Value& indices, int64_t axis) {
  constexpr std::string_view op = "take_along_axis";
  const auto again = [&](const std::vector<Value>& x) { return take_along_axis(x[0], indices, axis); };
  if (const auto result = lang::with_fixed_dtypes({tile}, again)) return *result;
  const int rank = tile_rank(op, tile);
  const int along = layout::checked_axis(op, axis, rank);
  const Value picks = lang::checked_index("a tile", tile.shape(), along, indices);
  Shape others = tile.shape();
  others[along] = 1;
  const std::optional<Shape> shape = layout::broadcast_shapes(others, picks.shape());
  require<IndexError>(shape && (picks.shape().empty() || length(picks.shape()) == rank),
                      "{}: indices of {} do not fit a tile of {}; they need its rank, and its other sizes or 1", op,
                      picks.shape(), tile.shape());
  const Value spread = broadcast_to(picks, *shape);
  lang::Statement take = lang::like(spread, Kind::take, lang::ids_of({tile, spread}));
  take.dtype = tile.dtype();
  take.axis = along;
  return lang::append(std::move(take));
}

}  // namespace isobit::tile
