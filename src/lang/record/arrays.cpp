#include <utility>

#include "bridge/lang.h"
#include "lang/record/recorder.h"
#include "layout/view.h"

namespace isobit::lang {
namespace {

int number_of(const Buffer& array) { return Recorder::current().number(array.handle()); }
ArrayInfo& info_of(const Buffer& array) { return Recorder::current().program().arrays[number_of(array)]; }

std::vector<Value> as_indices(std::string_view op, const Buffer& array, std::vector<Value> indices) {
  require<IndexError>(length(indices) == array.ndim(), "{}: {} has {} axes and needs an index for each, not {}", op,
                      info_of(array).name, array.ndim(), indices.size());
  for (Value& index : indices) index = as_index(op, index);
  return indices;
}

std::vector<Id> checked_element(const Buffer& array, const std::vector<Value>& given) {
  std::vector<Value> indices = as_indices("index", array, given);
  for (int axis = 0; axis < length(indices); ++axis) {
    if (literal_integer(indices[axis]).value_or(0) < 0) indices[axis] = apply("add", {array.dim(axis), indices[axis]});
    check_index(number_of(array), axis, indices[axis]);
  }
  return ids_of(indices);
}

/// The least and the greatest index that a tile reaches along one axis must lie in the array.
void check_tile(const Statement& access, int axis, const Value& offset, const std::optional<Value>& mask) {
  const Shape extents = Recorder::current().program().extents(access);
  const int own_axis = axis - (length(extents) - length(access.shape()));
  if (!mask || own_axis < 0) {
    check_index(access.slot, axis, offset);
    if (extents[axis] > 1) check_index(access.slot, axis, apply("add", {offset, extents[axis] - 1}));
    return;
  }
  Axes axes(access.shape().size(), -1);
  axes[own_axis] = 0;
  const Value steps = view_of(tile::arange(extents[axis]), access.shape(), axes);
  const Value reached = apply("where", {*mask, apply("add", {offset, steps}), 0});
  check_index(access.slot, axis, tile::min(reached));
  check_index(access.slot, axis, tile::max(reached));
}

/// Completes a load or a store that has its dtype and its layout, and records it after its checks.
Value access_tile(std::string_view op, Statement access, const Buffer& array, const Indices& given,
                  const tile::Access& options, const Value& last_operand) {
  const std::vector<Value> offsets = as_indices(op, array, given);
  require(length(access.shape()) <= array.ndim(), "{}: a tile of {} has more axes than the {} of {}", op,
          access.shape(), array.ndim(), info_of(array).name);
  std::optional<Value> mask;
  if (options.mask) {
    require<TypeError>(options.mask->dtype() == bool_, "{}: a mask is bool, not {}; compare it with something", op,
                       options.mask->dtype());
    mask = tile::broadcast_to(*options.mask, access.shape());
  }
  access.slot = number_of(array);
  access.clips = options.clip;
  const auto check_all = [&] {
    for (int axis = 0; axis < length(offsets); ++axis) check_tile(access, axis, offsets[axis], mask);
  };
  if (!options.clip) mask ? if_then(tile::max(*mask), check_all) : check_all();
  access.operands = ids_of(offsets);
  access.operands.insert(access.operands.end(), {mask ? id_of(*mask) : none, id_of(last_operand)});
  return append(std::move(access));
}

void add_result(Result result) {
  Recorder& recorder = Recorder::current();
  require(recorder.innermost() == none, "a kernel returns from its top level alone; store the value in an array");
  recorder.program().results.push_back(result);
}

}  // namespace

void check_index(int array, int axis, const Value& index) {
  append({.kind = Kind::check, .operands = {id_of(index)}, .slot = array, .axis = axis});
}

DType Buffer::dtype() const { return info_of(*this).dtype; }
int Buffer::ndim() const { return info_of(*this).rank; }

Value Buffer::dim(int64_t axis) const {
  const int own = layout::checked_axis("dim", axis, ndim());
  if (info_of(*this).argument < 0) return value_of(info_of(*this).sizes[own]);
  return append(
      {.kind = Kind::size, .dtype = int64, .slot = number_of(*this), .axis = own, .is_weak = true, .is_host = true});
}

Value Buffer::load(const std::vector<Value>& indices) const {
  return append(
      {.kind = Kind::load, .dtype = dtype(), .operands = checked_element(*this, indices), .slot = number_of(*this)});
}

void Buffer::store(const std::vector<Value>& indices, const Value& value) const {
  require<TypeError>(value.shape().empty(), "store: one element of {} cannot take a tile of {}; use tile.store",
                     info_of(*this).name, value.shape());
  const Id stored = id_of(astype(value, dtype()));
  std::vector<Id> operands = checked_element(*this, indices);
  operands.push_back(stored);
  info_of(*this).is_written = true;
  append({.kind = Kind::store, .operands = std::move(operands), .slot = number_of(*this)});
}

Buffer full(const std::vector<Value>& shape, const Value& value, DType dtype) {
  Recorder& recorder = Recorder::current();
  require(recorder.innermost() == none, "a kernel makes arrays at its top level alone; move this before the loop");
  note_array(dtype);
  std::vector<ArrayInfo>& arrays = recorder.program().arrays;
  ArrayInfo info{
      .name = fmt::format("the array made at {}",
                          recorder.location > 0 ? recorder.program().locations[recorder.location] : "the top level"),
      .dtype = dtype,
      .rank = length(shape),
      .fill = id_of(astype(value, dtype))};
  for (const Value& size : shape) info.sizes.push_back(id_of(as_index("shape", size)));
  const auto is_host = [&](Id id) { return recorder.program()[id].is_host; };
  require(is_host(info.fill) && std::ranges::all_of(info.sizes, is_host),
          "a new array's sizes and value cannot depend on elements; make it outside the kernel");
  arrays.push_back(std::move(info));
  return Buffer(recorder.handle(length(arrays) - 1));
}

int count_stores(const Buffer& array) {
  const int number = number_of(array);
  const auto stores_to_it = [&](const Statement& statement) { return statement.stores() && statement.slot == number; };
  return static_cast<int>(std::ranges::count_if(Recorder::current().program().code, stores_to_it));
}

void output(const Value& value) {
  const Value result = settled(value);
  require_default_holds("return", value, result.dtype());
  add_result({.value = id_of(result)});
}
void output(const Buffer& array) { add_result({.array = number_of(array)}); }

}  // namespace isobit::lang

namespace isobit::tile {

Value load(const lang::Buffer& array, const lang::Indices& offsets, const Shape& shape, const Access& access) {
  const Value fill = astype(access.fill.value_or(0), array.dtype());
  require<TypeError>(fill.shape().empty(), "tile.load: fill is one number, not a tile; use where afterwards");
  const lang::Statement load{.kind = lang::Kind::load_tile,
                             .dtype = array.dtype(),
                             .placement = lang::choose_placement("tile.load", shape, array.dtype(), access.layout),
                             .is_anchored = true};
  return lang::access_tile("tile.load", load, array, offsets, access, fill);
}

void store(const lang::Buffer& array, const lang::Indices& offsets, const Value& tile, const Access& access) {
  require<TypeError>(!tile.shape().empty(),
                     "tile.store: takes a tile, not one number; use tile.full, or store an element");
  const Value stored = astype(access.layout ? convert_layout(tile, *access.layout) : tile, array.dtype());
  lang::info_of(array).is_written = true;
  lang::access_tile("tile.store", lang::like(stored, lang::Kind::store_tile, {}), array, offsets, access, stored);
}

}  // namespace isobit::tile
