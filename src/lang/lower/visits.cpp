#include "lang/lower/visits.h"

#include <array>

#include "base/check.h"
#include "block/group.h"

namespace isobit::lang {

using ir::Value;

Visits::Visits(Frame& frame, Arrays& arrays) : frame_(frame), arrays_(arrays) {
  for (const int array : frame.variant.role.scanned) {
    if (!frame.liveness.is_changed[array]) continue;
    std::optional<Counter> counter = match_counter(frame.program, frame.phase.first, array);
    invariant(counter.has_value(), "only a counter is scanned");
    if (counter) counters_.emplace(array, std::move(*counter));
  }
}

bool Visits::is_rehearsed(int array) const { return frame_.variant.role.rehearses(array); }

Value Visits::lanes_of(Value mask) const {
  const Value on = block::both(block::both(mask, arrays_.is_healthy()), frame_.builder.constant({bool_}, true));
  return splat(on, arrays_.iteration().lanes());
}

Value Visits::first_number(const Counter& counter, Value on) {
  const Value iteration = convert(arrays_.iteration(), int64);
  if (counter.reach <= Counter::Reach::single) return iteration;
  // Each visit adds 1 as it opens.
  if (counter.reach == Counter::Reach::bounded)
    return iteration * frame_.argument({ArgumentKind::visits, counter.array}, int64) - 1;
  if (is_rehearsed(counter.array) && frame_.variant.role.pass == Role::Pass::count_visits) return iteration.like(-1);
  const int starts = frame_.memory(BufferKind::visit_starts, counter.array, int64, false);
  return frame_.builder.load({starts, iteration, {}, on}, on.lanes()) - 1;
}

void Visits::begin(Value mask) {
  for (const auto& [array, counter] : counters_) {
    const Value on = lanes_of(mask);
    const Value zero = filled(frame_.builder, frame_.program.arrays[array].dtype, on.lanes()).real;
    visits_.insert_or_assign(array, Visit{ir::Variable(first_number(counter, on)), ir::Variable(on.like(false)),
                                          ir::Variable(zero), ir::Variable(zero)});
    if (counter.reach == Counter::Reach::fixed) open(counter, counter.accesses[0], on);
  }
}

void Visits::put(BufferKind kind, int array, DType dtype, Value value, Value on) {
  const ir::Address to{frame_.memory(kind, array, dtype, true), visits_.at(array).number.get(), {}, on};
  store_number(frame_.builder, to, splat(math::cast(Number{value}, dtype), on.lanes()));
}

void Visits::open(const Counter& counter, Id access, Value on) {
  ir::Builder& builder = frame_.builder;
  const int array = counter.array;
  const DType dtype = frame_.program.arrays[array].dtype;
  const Visit& visit = visits_.at(array);
  if (counter.reach == Counter::Reach::single) {
    on = on & !visit.is_open.get();
    visit.is_open.set(visit.is_open.get() | on);
  } else if (counter.reach != Counter::Reach::fixed) {
    visit.number.set(select(on, visit.number.get() + 1, visit.number.get()));
  }
  const auto start_from = [&](BufferKind kind, Value at) {
    const ir::Address from{frame_.memory(kind, array, dtype, false), at, {}, on};
    const Value found = load_number(builder, from, dtype, on.lanes()).real;
    for (const ir::Variable& each : {visit.old, visit.element}) each.set(select(on, found, each.get()));
  };
  if (!is_rehearsed(array)) return start_from(BufferKind::visit_olds, visit.number.get());

  std::vector<Value> indices;
  for (const Id index : frame_.program.indices(frame_.program[access])) indices.push_back(frame_.get(index).real);
  const DType index_dtype = frame_.variant.index_dtype;
  const Value position = splat(arrays_.position(array, indices, index_dtype), on.lanes());
  start_from(BufferKind::array, position);
  if (frame_.variant.role.pass == Role::Pass::count_visits) {
    const int counts = frame_.memory(BufferKind::visit_starts, array, int64, true);
    return builder.store({counts, arrays_.iteration(), {}, on}, visit.number.get() + 1);
  }
  if (counter.reach != Counter::Reach::fixed) {
    put(BufferKind::visit_positions, array, index_dtype,
        position - frame_.argument({ArgumentKind::offset, array}, index_dtype), on);
  }
  put(BufferKind::visit_olds, array, dtype, visit.old.get(), on);
  note_outcome(counter, on, false);
}

void Visits::note_outcome(const Counter& counter, Value on, bool has_changed) {
  const int array = counter.array;
  const DType dtype = frame_.program.arrays[array].dtype;
  const Visit& visit = visits_.at(array);
  if (counter.rule == Counter::Rule::add) {
    const DType wide = counter.sum_dtype(dtype);
    const Value added = math::cast(visit.element.get(), wide) - math::cast(visit.old.get(), wide);
    return put(BufferKind::visit_outcomes, array, wide, added, on);
  }
  put(BufferKind::visit_outcomes, array, dtype, visit.element.get(), on);
  put(BufferKind::visit_flags, array, bool_, on.like(has_changed), on);
}

void Visits::access(Id id, Value mask) {
  const Statement& statement = frame_.program[id];
  const int array = statement.slot;
  const Counter& counter = counters_.at(array);
  const DType dtype = frame_.program.arrays[array].dtype;
  const ir::Variable& element = visits_.at(array).element;
  const Value on = lanes_of(mask);
  if (counter.opens(id)) open(counter, id, on);
  if (!statement.changes_array()) return frame_.set(id, {element.get()});

  Number fresh = splat(math::cast(frame_.get(statement.operands.back()), dtype), on.lanes());
  if (statement.kind == Kind::update)
    fresh = math::apply(*statement.op, std::array{Number{element.get()}, fresh}, dtype);
  element.set(select(on, fresh.real, element.get()));
  if (is_rehearsed(array) && frame_.variant.role.pass == Role::Pass::visit) note_outcome(counter, on, true);
}

}  // namespace isobit::lang
