#include "lang/small/elements.h"

// Rows of a kernel's arrays as small arrays, and the sizes that this fixes.
namespace isobit::lang {
namespace {

std::optional<int64_t> fix_sizes_in(Id id, int depth = 8) {
  Recorder& recorder = Recorder::current();
  const Statement statement = recorder.program()[id];
  if (statement.dtype != int64 || !statement.is_host || depth == 0) return std::nullopt;
  if (statement.kind == Kind::number) return static_cast<int64_t>(encode("kernel", statement.number, int64));
  if (statement.kind == Kind::size) {
    const int argument = recorder.program().arrays[statement.slot].argument;
    return recorder.program().fixed_sizes[{argument, statement.axis}] = recorder.shapes[argument][statement.axis];
  }
  if (statement.is("astype")) return fix_sizes_in(statement.operands[0], depth - 1);
  if (!statement.is("add") && !statement.is("subtract") && !statement.is("multiply")) return std::nullopt;
  const std::optional<int64_t> a = fix_sizes_in(statement.operands[0], depth - 1);
  const std::optional<int64_t> b = fix_sizes_in(statement.operands[1], depth - 1);
  if (!a || !b) return std::nullopt;
  const auto x = static_cast<uint64_t>(*a);
  const auto y = static_cast<uint64_t>(*b);
  return static_cast<int64_t>(statement.is("add") ? x + y : statement.is("subtract") ? x - y : x * y);
}

bool is_made_of_inner_indices(const Program& program, Id id, int depth = 6) {
  const Statement& statement = program[id];
  if (statement.kind == Kind::number) return true;
  const bool is_inner_index = statement.kind == Kind::index && program[statement.region].kind == Kind::serial;
  return depth > 0 && (is_inner_index || statement.kind == Kind::apply) &&
         std::ranges::all_of(statement.operands,
                             [&](Id operand) { return is_made_of_inner_indices(program, operand, depth - 1); });
}

struct WholeRow {
  WholeRow(std::string_view op, const Buffer& array, const Indices& leading) {
    require<IndexError>(length(leading) <= array.ndim(), "{}: {} indices are too many for an array of {} axes", op,
                        leading.size(), array.ndim());
    for (int axis = length(leading); axis < array.ndim(); ++axis) shape.push_back(fixed_size(op, array.dim(axis)));
    require_small(op, shape);
    for (int64_t number = 0; number < layout::element_count(shape); ++number) {
      Indices& at = elements.emplace_back(leading);
      for (const int64_t index : layout::unravel(number, shape)) at.emplace_back(index);
    }
  }

  Shape shape;
  std::vector<Indices> elements;
};

}  // namespace

int64_t fixed_size(std::string_view op, const Value& size) {
  const std::optional<int64_t> fixed = fix_sizes_in(id_of(as_index(op, size)));
  if (!fixed)
    fail<TypeError>(
        "{}: the shape of a small array must be known when the kernel is compiled; use a constant, the size of an "
        "array, or an argument that is annotated isobit.Static",
        op);
  return *fixed;
}

SmallArray load(const Buffer& array, const Indices& leading) {
  const WholeRow row("load", array, leading);
  std::vector<Value> elements;
  elements.reserve(row.elements.size());
  for (const Indices& at : row.elements) elements.push_back(array.load(at));
  return {row.shape, std::move(elements)};
}

void store(const Buffer& array, const Indices& leading, const SmallArray& value) {
  const WholeRow row("store", array, leading);
  const SmallArray whole = broadcast_to(value, row.shape);
  for (int i = 0; i < length(row.elements); ++i) array.store(row.elements[i], whole.elements()[i]);
}

void add_to(const Buffer& array, const Indices& leading, const SmallArray& value) {
  const WholeRow row("add_to", array, leading);
  const SmallArray whole = broadcast_to(value, row.shape);
  for (int i = 0; i < length(row.elements); ++i) array.add(row.elements[i], whole.elements()[i]);
}

Buffer SmallArray::in_memory() const {
  const Buffer copy = lang::full(std::vector<Value>(shape_.begin(), shape_.end()), 0, settled(elements_[0]).dtype());
  store(copy, {}, *this);
  return copy;
}

bool follows_inner_loops(const Value& index) {
  return is_made_of_inner_indices(Recorder::current().program(), id_of(index));
}

std::pair<int, int64_t> split_addend(const Value& index) {
  // Small addends cannot add up to a multiple of 2^64.
  const auto small_literal = [&](Id id) {
    const std::optional<int64_t> literal = literal_integer(value_of(id));
    return literal > -(1 << 30) && literal < 1 << 30 ? literal : std::nullopt;
  };
  int64_t addend = 0;
  for (Id id = id_of(index);;) {
    if (const auto literal = small_literal(id)) return {none, addend + *literal};
    const Statement own = statement_of(value_of(id));
    // The operands of what has escaped from a branch are out of scope.
    const auto is_usable = [](Id each) {
      return Recorder::current().is_open(Recorder::current().program()[each].region);
    };
    if (own.dtype != int64 || (!own.is("add") && !own.is("subtract")) || !std::ranges::all_of(own.operands, is_usable))
      return {id, addend};
    const int side = own.is("add") && small_literal(own.operands[0]) ? 0 : 1;
    const std::optional<int64_t> literal = small_literal(own.operands[side]);
    if (!literal) return {id, addend};
    addend += own.is("add") ? *literal : -*literal;
    id = own.operands[1 - side];
  }
}

std::vector<OpenRegion> open_regions() {
  Recorder& recorder = Recorder::current();
  const Program& program = recorder.program();
  std::vector<OpenRegion> regions;
  for (Id id = recorder.innermost(); id != none; id = program[id].region) {
    OpenRegion region{id};
    if (!program[id].is_loop()) region.condition = program[id].operands[0];
    while (region.condition != none && program[region.condition].is("logical_not")) {
      region.condition = program[region.condition].operands[0];
      region.is_negated = !region.is_negated;
    }
    regions.insert(regions.begin(), region);
  }
  return regions;
}

std::string current_location() { return Recorder::current().program().locations[Recorder::current().location]; }

}  // namespace isobit::lang
