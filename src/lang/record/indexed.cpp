#include "lang/record/indexed.h"

#include "layout/view.h"
#include "math/ops.h"

namespace isobit::lang {
namespace {

ArrayInfo& indexed_array(int array) { return Recorder::current().program().arrays[array]; }

/// Gives int64 indices, one for each axis, and the shape that they broadcast to.
std::pair<Indices, Shape> broadcast_indices(std::string_view op, const Buffer& array, Indices indices) {
  const std::string name = indexed_array(Recorder::current().number(array.handle())).name;
  require<IndexError>(length(indices) == array.ndim(),
                      "{}: {} has {} axes and needs an index for each, not {}; for whole rows, write "
                      "x[rows[:, None], tile.arange(n)]",
                      op, name, array.ndim(), indices.size());
  Shape shape;
  for (int axis = 0; axis < length(indices); ++axis) {
    Value& index = indices[axis];
    index = as_index_tile(op, index);
    if (literal_integer(index).value_or(0) < 0) index = apply("add", {array.dim(axis), index});
    const std::optional<Shape> both = layout::broadcast_shapes(shape, index.shape());
    require<IndexError>(both.has_value(), "{}: indices of {} and {} do not broadcast; give one a new axis with None",
                        op, shape, index.shape());
    shape = *both;
  }
  require<TypeError>(!shape.empty(), "{}: takes at least one tile of indices; for one element, index the array", op);
  for (Value& index : indices) index = index.shape().empty() ? index : tile::broadcast_to(index, shape);
  return {indices, shape};
}

Value fitted_to(std::string_view op, std::string_view what, const Value& value, const Shape& shape) {
  require(layout::broadcast_shapes(value.shape(), shape) == shape,
          "{}: {} of {} cannot broadcast to {}, the shape of the indices; only sizes of 1 can grow", op, what,
          value.shape(), shape);
  return tile::broadcast_to(value, shape);
}

/// The elements that an access touches, if it leaves any out.
std::optional<Value> touched(std::string_view op, const Buffer& array, const Indices& indices, const Shape& shape,
                             const tile::Access& options) {
  std::optional<Value> mask = options.mask;
  if (mask) require_mask(op, *mask);
  for (int axis = 0; options.clip && axis < length(indices); ++axis) {
    const Value inside = apply(
        "logical_and", {apply("greater_equal", {indices[axis], 0}), apply("less", {indices[axis], array.dim(axis)})});
    mask = mask ? apply("logical_and", {fitted_to(op, "a mask", *mask, shape), inside}) : inside;
  }
  return mask ? std::optional(fitted_to(op, "a mask", *mask, shape)) : std::nullopt;
}

/// Completes a gather or a scatter that has its dtype and its layout, and records it after its checks.
Value access_indexed(std::string_view op, Statement access, const Buffer& array, const Indices& indices,
                     const tile::Access& options, const Value& last_operand) {
  access.slot = Recorder::current().number(array.handle());
  const ArrayInfo::Home home = indexed_array(access.slot).home;
  require<TypeError>(home == ArrayInfo::Home::call || (home == ArrayInfo::Home::program && access.kind == Kind::gather),
                     "{}: does not take {}; use an array that is an argument, or a tile", op,
                     indexed_array(access.slot).name);
  const std::optional<Value> mask = touched(op, array, indices, access.shape(), options);
  const auto check_all = [&] {
    for (int axis = 0; axis < length(indices); ++axis) {
      const bool is_masked = mask && !indices[axis].shape().empty();
      check_indices(access.slot, axis, is_masked ? apply("where", {*mask, indices[axis], 0}) : indices[axis]);
    }
  };
  if (!options.clip) mask ? if_then(tile::max(*mask), check_all) : check_all();
  access.operands = ids_of(indices);
  access.operands.insert(access.operands.end(), {mask ? id_of(*mask) : none, id_of(last_operand)});
  return append(std::move(access));
}

void scatter_by(std::string_view op, const math::ElementwiseOp* combines, const Buffer& array, const Indices& given,
                const Value& values, const tile::Access& options) {
  const auto [indices, shape] = broadcast_indices(op, array, given);
  Value stored = fitted_to(op, "values", astype(values, array.dtype()), shape);
  if (options.layout) stored = tile::convert_layout(stored, *options.layout);
  Statement scatter = like(stored, Kind::scatter, {});
  scatter.op = combines;
  indexed_array(Recorder::current().number(array.handle())).is_written = true;
  access_indexed(op, scatter, array, indices, options, stored);
}

}  // namespace

Value as_index_tile(std::string_view op, const Value& indices) {
  if (indices.shape().empty()) return as_index(op, indices);
  require<TypeError>(is_integer(indices.dtype()), "{}: takes tiles of integers, not of {}; {}", op, indices.dtype(),
                     indices.dtype() == bool_ ? "pass a mask as mask=, or use where" : "cast with astype");
  return astype(indices, int64);
}

void require_mask(std::string_view op, const Value& mask) {
  require<TypeError>(mask.dtype() == bool_, "{}: a mask is bool, not {}; compare it with something", op, mask.dtype());
}

void check_indices(int array, int axis, const Value& indices) {
  const bool is_tile = !indices.shape().empty();
  for (const Value& extreme : is_tile ? Indices{tile::min(indices), tile::max(indices)} : Indices{indices})
    append({.kind = Kind::check, .operands = {id_of(extreme)}, .slot = array, .axis = axis});
}

void require_logs_for_halves(const Program& program, Id loop) {
  for (Id add = loop; add < program[loop].end; ++add) {
    if (program[add].kind != Kind::scatter || !program.is_always_logged(program[add])) continue;
    const auto does_more = [&](const Statement& other) {
      return other.accesses() && other.slot == program[add].slot && !other.updates();
    };
    const ArrayInfo& array = program.arrays[program[add].slot];
    require<TypeError>(std::none_of(program.code.begin() + loop, program.code.begin() + program[loop].end, does_more),
                       "tile.scatter_add: sums into {} round to {} once, after their loop, so that loop cannot also "
                       "load or store the array; split the loop, or use float32",
                       array.name, array.dtype);
  }
}

}  // namespace isobit::lang

namespace isobit::tile {

Value gather(const lang::Buffer& array, const lang::Indices& indices, const Access& access) {
  constexpr std::string_view op = "tile.gather";
  const auto [spread, shape] = lang::broadcast_indices(op, array, indices);
  const Value fill = astype(access.fill.value_or(0), array.dtype());
  require<TypeError>(fill.shape().empty(), "tile.gather: fill is one number, not a tile; use where afterwards");
  lang::Statement gather{.kind = lang::Kind::gather,
                         .dtype = array.dtype(),
                         .placement = lang::choose_placement(op, shape, array.dtype(), access.layout),
                         .is_anchored = true};
  for (const Value& index : spread) {
    const lang::Statement own = lang::statement_of(index);
    if (own.is_anchored && !access.layout) gather.placement = own.placement;
  }
  return lang::access_indexed(op, gather, array, spread, access, fill);
}

void scatter(const lang::Buffer& array, const lang::Indices& indices, const Value& values, const Access& access) {
  lang::scatter_by("tile.scatter", nullptr, array, indices, values, access);
}

void scatter_add(const lang::Buffer& array, const lang::Indices& indices, const Value& values, const Access& access) {
  lang::scatter_by("tile.scatter_add", &math::find_op("add"), array, indices, values, access);
}

}  // namespace isobit::tile
