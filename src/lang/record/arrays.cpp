#include <algorithm>
#include <utility>

#include "bridge/lang.h"
#include "lang/analyze/rewrite.h"
#include "lang/record/indexed.h"
#include "lang/record/local_arrays.h"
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
    check_indices(number_of(array), axis, indices[axis]);
  }
  return ids_of(indices);
}

/// The least and the greatest index that a tile reaches along one axis must lie in the array.
void check_tile(const Statement& access, int axis, const Value& offset, const std::optional<Value>& mask) {
  const Shape extents = Recorder::current().program().extents(access);
  const int own_axis = axis - (length(extents) - length(access.shape()));
  if (!mask || own_axis < 0) {
    check_indices(access.slot, axis, offset);
    if (extents[axis] > 1) check_indices(access.slot, axis, apply("add", {offset, extents[axis] - 1}));
    return;
  }
  Axes axes(access.shape().size(), -1);
  axes[own_axis] = 0;
  const Value steps = view_of(tile::arange(extents[axis]), access.shape(), axes);
  const Value reached = apply("where", {*mask, apply("add", {offset, steps}), 0});
  check_indices(access.slot, axis, reached);
}

/// Completes a load or a store that has its dtype and its layout, and records it after its checks.
Value access_tile(std::string_view op, Statement access, const Buffer& array, const Indices& given,
                  const tile::Access& options, const Value& last_operand) {
  require<TypeError>(info_of(array).home == ArrayInfo::Home::call, "{}: does not take {}; pass an array", op,
                     info_of(array).name);
  const std::vector<Value> offsets = as_indices(op, array, given);
  require(length(access.shape()) <= array.ndim(), "{}: a tile of {} has more axes than the {} of {}", op,
          access.shape(), array.ndim(), info_of(array).name);
  std::optional<Value> mask;
  if (options.mask) {
    require_mask(op, *options.mask);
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

void add_result(Output result) {
  Recorder& recorder = Recorder::current();
  require(recorder.innermost() == none, "a kernel returns from its top level alone; store the value in an array");
  recorder.program().results.push_back(result);
}

/// Whether a value differs wherever the loop's index along `axis` does.
bool follows_index(const Program& program, Id id, Id loop, int axis) {
  const Statement& statement = program[id];
  if (statement.kind == Kind::index) return statement.region == loop && statement.axis == axis;
  const bool scales = statement.is("multiply");
  if (!scales && !statement.is("add") && !statement.is("subtract")) return false;
  const int fixed = program[statement.operands[0]].is_host ? 0 : 1;
  const Statement& other = program[statement.operands[fixed]];
  const bool keeps_apart =
      scales ? other.kind == Kind::number && encode("kernel", other.number, other.dtype) != 0 : other.is_host;
  return keeps_apart && follows_index(program, statement.operands[1 - fixed], loop, axis);
}

/// Whether each iteration is sure to update elements of its own.
bool stay_apart(const Program& program, const std::vector<ElementUpdate>& updates, Id loop) {
  const std::vector<Id>& model = program[updates[0].load].operands;
  for (int loop_axis = 0; loop_axis < length(program[loop].operands); ++loop_axis) {
    bool is_told = false;
    for (int axis = 0; axis < length(model); ++axis) {
      const auto agrees = [&](const ElementUpdate& update) {
        return program[update.load].operands[axis] == model[axis];
      };
      is_told =
          is_told || (std::ranges::all_of(updates, agrees) && follows_index(program, model[axis], loop, loop_axis));
    }
    if (!is_told) return false;
  }
  return true;
}

bool is_only_updated(const Program& program, const std::vector<ElementUpdate>& updates, Id loop, int array) {
  for (Id id = loop; id < program[loop].end; ++id) {
    const auto is_part = [&](const ElementUpdate& update) { return update.load == id || update.store == id; };
    if (program[id].accesses() && program[id].slot == array && !program[id].updates() &&
        std::ranges::none_of(updates, is_part))
      return false;
  }
  return true;
}

bool has_scatter(const Program& program, Id loop, int array) {
  return std::any_of(program.code.begin() + loop, program.code.begin() + program[loop].end,
                     [&](const Statement& each) { return each.kind == Kind::scatter && each.slot == array; });
}

/// `array[indices] += value` is recorded as a load, an op and a store. When its parallel loop ends, `settle_updates`
/// sees whether the loop only adds into the array, from iterations that may meet. Then the rules of a scatter hold: the
/// value is cast first, and 16-bit floats round once. Those rules fix bits, so they depend on the source alone.
void update(const Buffer& array, const Indices& indices, const Value& value, bool subtracts) {
  if (has_tile(indices)) {
    const Value cast = astype(value, array.dtype());
    return tile::scatter_add(array, indices, subtracts ? apply("negative", {cast}) : cast);
  }
  Recorder& recorder = Recorder::current();
  const Value old = array.load(indices);
  const Value result = apply(subtracts ? "subtract" : "add", {old, value});
  Id addend = none;
  if (recorder.parallel_loop() != none && result.shape().empty() && info_of(array).home == ArrayInfo::Home::call) {
    const Value cast = astype(value, array.dtype());
    addend = id_of(subtracts ? apply("negative", {cast}) : cast);
  }
  array.store(indices, result);
  if (addend != none) recorder.updates.push_back({id_of(old), recorder.program().size() - 1, addend});
}

}  // namespace

DType Buffer::dtype() const { return info_of(*this).dtype; }
int Buffer::ndim() const { return info_of(*this).rank; }

Value Buffer::dim(int64_t axis) const {
  const int own = layout::checked_axis("dim", axis, ndim());
  if (info_of(*this).home != ArrayInfo::Home::call) return info_of(*this).shape[own];
  if (info_of(*this).argument < 0) return value_of(info_of(*this).sizes[own]);
  return append(
      {.kind = Kind::size, .dtype = int64, .slot = number_of(*this), .axis = own, .is_weak = true, .is_host = true});
}

Value Buffer::load(const std::vector<Value>& indices) const {
  if (has_tile(indices)) return tile::gather(*this, indices);
  return append_access(
      {.kind = Kind::load, .dtype = dtype(), .operands = checked_element(*this, indices), .slot = number_of(*this)});
}

void Buffer::store(const std::vector<Value>& indices, const Value& value) const {
  if (has_tile(indices)) return tile::scatter(*this, indices, value);
  require<TypeError>(value.shape().empty(), "store: one element of {} cannot take a tile of {}; use tile.store",
                     info_of(*this).name, value.shape());
  const Id stored = id_of(astype(value, dtype()));
  std::vector<Id> operands = checked_element(*this, indices);
  operands.push_back(stored);
  append_access({.kind = Kind::store, .operands = std::move(operands), .slot = number_of(*this)});
}

Buffer full(const std::vector<Value>& shape, const Value& value, DType dtype) {
  Recorder& recorder = Recorder::current();
  if (recorder.innermost() != none) return local_array(shape, value, dtype);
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
  const auto stores_to_it = [&](const Statement& statement) {
    return statement.changes_array() && statement.slot == number;
  };
  return static_cast<int>(std::ranges::count_if(Recorder::current().program().code, stores_to_it));
}

void output(const Value& value) {
  const Value result = settled(value);
  require_default_holds("return", value, result.dtype());
  add_result({.value = id_of(result)});
}
void output(const Buffer& array) {
  require(info_of(array).home != ArrayInfo::Home::iteration,
          "a kernel cannot return a local array; store it in another");
  add_result({.array = number_of(array)});
}

void Buffer::add(const Indices& indices, const Value& value) const { update(*this, indices, value, false); }
void Buffer::subtract(const Indices& indices, const Value& value) const { update(*this, indices, value, true); }

void settle_updates(Id loop) {
  Recorder& recorder = Recorder::current();
  Program& program = recorder.program();
  std::map<int, std::vector<ElementUpdate>> by_array;
  for (const ElementUpdate& update : recorder.updates) by_array[program[update.store].slot].push_back(update);
  // The addends stay until it is known which are needed.
  std::vector<Id> addends;
  for (const ElementUpdate& update : std::exchange(recorder.updates, {})) addends.push_back(update.addend);
  remove_unused(program, loop, addends);
  for (const auto& [array, updates] : by_array) {
    const bool may_meet = !stay_apart(program, updates, loop) || has_scatter(program, loop, array);
    if (!may_meet || !is_only_updated(program, updates, loop, array)) continue;
    for (const ElementUpdate& update : updates) {
      Statement& store = program.code[update.store];
      store.kind = Kind::update;
      store.op = &math::find_op("add");
      store.operands.back() = update.addend;
    }
  }
  require_logs_for_halves(program, loop);
}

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
