#include "lang/lower/frame.h"

#include <array>

#include "base/check.h"
#include "math/number.h"

namespace isobit::lang {
namespace {

using ir::Value;

/// Every GPU takes 1 KiB of parameters.
constexpr int most_parameters = 128;
/// Each use of a ramp that has a condition builds its ops again, so a long chain would take quadratic code.
constexpr int deepest_ramp = 3;

std::string identifier(const std::string& name) {
  std::string kept = name.substr(0, 48);
  std::ranges::replace_if(kept, [](char c) { return (c < '0' || c > '9') && ((c | 32) < 'a' || (c | 32) > 'z'); }, '_');
  return kept;
}

/// Whether the op gives the same on int32 as on int64, where its operands and its result fit.
bool works_narrow(std::string_view op) {
  constexpr auto names =
      std::to_array<std::string_view>({"astype", "add", "subtract", "multiply", "negative", "abs", "minimum", "maximum",
                                       "where", "floor_divide", "remainder", "equal", "not_equal", "less", "less_equal",
                                       "greater", "greater_equal", "bitwise_and", "bitwise_right_shift"});
  return std::ranges::find(names, op) != names.end();
}

}  // namespace

Frame::Frame(const Program& of_program, const Phase& of_phase, const Variant& as_variant)
    : program(of_program),
      phase(of_phase),
      variant(as_variant),
      liveness(find_live(program, phase, variant.notes, variant.role)),
      builder({identifier(program.name), variant.group_size}),
      values_(program.size()),
      ramps_(program.size()) {}

Lowered Frame::finish() {
  // Gates, marks and journals are no part of what the user wrote, so they do not count.
  const auto count =
      std::ranges::count_if(arguments_,
                            [](LaunchArgument argument) { return argument.kind <= ArgumentKind::capacity; }) +
      std::ranges::count_if(buffers_, [](LaunchBuffer buffer) { return buffer.kind <= BufferKind::values; });
  require(count <= most_parameters,
          "{}: a loop needs {} arrays, sizes, strides and scalars, past the limit of {}; split it, or stack its arrays",
          program.name, count, most_parameters);
  return {builder.finish(), std::move(arguments_), std::move(buffers_), variant.index_dtype};
}

std::vector<Id> Frame::totals() const {
  std::vector<Id> live;
  for (Id total = program[phase.first].end; total < phase.last; ++total) {
    if (is_live(total)) live.push_back(total);
  }
  return live;
}

Value Frame::argument(LaunchArgument argument, DType dtype) {
  const auto number = static_cast<int>(std::ranges::find(arguments_, argument) - arguments_.begin());
  if (number == length(arguments_)) arguments_.push_back(argument);
  return builder.argument({number}, dtype);
}

int Frame::memory(BufferKind kind, int number, DType dtype, bool is_written) {
  const auto is_it = [&](const LaunchBuffer& buffer) { return buffer.kind == kind && buffer.number == number; };
  const auto place = std::ranges::find_if(buffers_, is_it) - buffers_.begin();
  if (place == length(buffers_)) {
    buffers_.push_back({kind, number});
    memories_.push_back(builder.declare({ir::Memory::Space::global, part_dtype(block::stored_dtype(dtype))}));
  }
  buffers_[place].is_written = buffers_[place].is_written || is_written;
  return memories_[place];
}

void Frame::store(BufferKind kind, Id id, Value element, const Number& value, Value guard) {
  const DType dtype = program[id].dtype;
  store_number(builder, {memory(kind, id, dtype, true), element, {}, guard}, math::cast(value, dtype));
}

Number Frame::apply(Id id, std::vector<Number> operands) const {
  const Statement& statement = program[id];
  const auto is_int64 = [&](int position) { return program[statement.operands[position]].dtype == int64; };
  bool is_narrow = works_narrow(statement.op->name) && held_dtype(id) != int64;
  for (int i = 0; i < length(operands); ++i)
    is_narrow = is_narrow && (!is_int64(i) || operands[i].real.dtype() == int32);
  for (int i = 0; !is_narrow && i < length(operands); ++i) {
    if (is_int64(i)) operands[i] = math::cast(operands[i], int64);
  }
  if (!variant.notes[id].wraps_once) return math::apply(*statement.op, operands, held_dtype(id));
  const Value a = operands[0].real;
  const Value b = operands[1].real;
  return {convert(select(a < 0, a + b, select(a >= b, a - b, a)), held_dtype(id))};
}

Number Frame::from_outside(Id id) {
  const Statement& statement = program[id];
  if (statement.kind == Kind::number) {
    const PartBits bits = encode_parts("kernel", statement.number, held_dtype(id));
    return from_parts(held_dtype(id),
                      [&](int part, DType dtype) { return builder.constant_bits({dtype}, bits[part]); });
  }
  if (statement.is_host) {
    return from_parts(held_dtype(id),
                      [&](int part, DType dtype) { return argument({ArgumentKind::host, id, part}, dtype); });
  }
  const ir::Address cell{memory(BufferKind::cell, id, statement.dtype, false), builder.constant({int32}, 0)};
  return math::cast(load_number(builder, cell, statement.dtype, 1), held_dtype(id));
}

Number Frame::get(Id id) {
  if (program[id].is_host || id < phase.first) return from_outside(id);
  const auto [first, holds, depth] = ramps_[id];
  if (!first.exists()) return values_[id];
  if (holds.exists()) return apply_to_numbers(id);
  return {convert(first, held_dtype(id)) + builder.lane_numbers({held_dtype(id), variant.lanes})};
}

Number Frame::apply_to_numbers(Id id) {
  std::vector<Number> operands;
  for (const Id operand : program[id].operands) operands.push_back(get(operand));
  return apply(id, std::move(operands));
}

// An index that is clamped or wrapped at an edge is still a ramp, except in the few vectors that touch the edge.
Frame::Ramp Frame::continue_ramp(Id id) {
  const Statement& statement = program[id];
  if (statement.dtype != int64 || statement.operands.size() != 2) return {};
  const bool is_second = !ramps_[statement.operands[0]].first.exists();
  const auto [first, holds, depth] = ramps_[statement.operands[is_second ? 1 : 0]];
  if (!first.exists() || depth == deepest_ramp) return {};
  const int next = depth + (holds.exists() ? 1 : 0);
  const Value narrow = get(statement.operands[is_second ? 0 : 1]).real;
  if (narrow.lanes() > 1) return {};
  const Value other = convert(narrow, int64);
  const auto given = [&, holds = holds](Value condition) { return holds.exists() ? holds & condition : condition; };
  const auto ends_by = [&](Value start, Value last) {
    return (start <= last) & (bits(last - start) >= variant.lanes - 1);
  };

  if (statement.is("add")) return {first + other, holds, next};
  if (statement.is("maximum"))
    return {first, given((first >= other) & ends_by(first, first.like(highest_bits(int64)))), next};
  if (statement.is("minimum")) return {first, given(ends_by(first, other)), next};
  if (is_second) return {};
  if (statement.is("subtract")) return {first - other, holds, next};
  if (statement.is("remainder")) return {first, given((first >= 0) & (other > 0) & ends_by(first, other - 1)), next};
  return {};
}

void Frame::compute(Id id) {
  ramps_[id] = continue_ramp(id);
  if (!ramps_[id].first.exists()) values_[id] = apply_to_numbers(id);
}

}  // namespace isobit::lang
