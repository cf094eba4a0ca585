#include "lang/arrays.h"

#include "math/cast.h"
#include "tile/group.h"
#include "tile/loops.h"

namespace isobit::lang {

using ir::Value;
using tile::both;

Arrays::Arrays(Frame& frame) : frame_(frame), is_watched_(frame.program.arrays.size(), false) {
  bool may_fail = frame.variant.watches;
  for (Id id = frame.phase.first; id < frame.phase.last; ++id) {
    may_fail = may_fail || frame.variant.notes[id].is_unproven;
    if (frame.program[id].stores()) is_watched_[frame.program[id].slot] = frame.variant.watches;
  }
  if (may_fail) failed_.emplace(frame.builder.constant({bool_}, false));
}

Value Arrays::stride(int array, int axis, DType dtype) {
  const bool is_unit = axis == frame_.program.arrays[array].rank - 1 && frame_.variant.has_unit_step[array];
  return is_unit ? Value() : frame_.word({Word::Source::stride, array, axis}, dtype);
}

Value Arrays::position(int array, std::span<const Value> indices, DType dtype) {
  Value sum = frame_.word({Word::Source::offset, array}, dtype);
  for (int axis = 0; axis < length(indices); ++axis) {
    const Value step = stride(array, axis, dtype);
    sum = sum + (step.exists() ? convert(indices[axis], dtype) * step : convert(indices[axis], dtype));
  }
  return sum;
}

void Arrays::visit(Id access, const Reach& reach, const std::function<void(const ir::Address&)>& move) {
  const Statement& statement = frame_.program[access];
  const int memory = frame_.memory(Port::Source::array, statement.slot, frame_.program.arrays[statement.slot].dtype,
                                   statement.stores());
  if (is_watched_[statement.slot]) watch(access, reach);
  const auto as_run = [&] {
    ir::Address address{
        memory, reach.first, reach.lanes > 1 ? reach.stride : Value(), reach.guard, {.aligned = reach.is_aligned}};
    if (failed_)
      address.guard = address.is_counted() ? select(is_healthy(), address.guard, 0) : both(address.guard, is_healthy());
    if (frame_.variant.prefetches && reach.lanes > 1 && !address.stride.exists())
      tile::prefetch_next_page(frame_.builder, address, frame_.program.arrays[statement.slot].dtype, reach.lanes);
    move(address);
  };
  const auto scattered = [&] {
    const auto [positions, mask] = reach.scattered();
    const Value guard = both(mask, is_healthy());
    move({memory, splat(positions, reach.lanes), {}, guard.exists() ? splat(guard, reach.lanes) : guard});
  };
  if (!reach.first.exists()) return scattered();
  if (!reach.is_run.exists()) return as_run();
  frame_.builder.if_then(reach.is_run, as_run, scattered);
}

Number Arrays::load(Id access, const Reach& reach) {
  const DType dtype = frame_.program[access].dtype;
  Number loaded;
  if (!reach.is_run.exists()) {
    visit(access, reach,
          [&](const ir::Address& from) { loaded = load_number(frame_.builder, from, dtype, reach.lanes); });
    return loaded;
  }
  const tile::FieldsVariable either(fields_of(filled(frame_.builder, dtype, reach.lanes)));
  visit(access, reach,
        [&](const ir::Address& from) { either.set(fields_of(load_number(frame_.builder, from, dtype, reach.lanes))); });
  return number_of(either.get());
}

void Arrays::store(Id access, const Reach& reach, const Number& value) {
  const Number stored = splat(math::cast(value, frame_.program.arrays[frame_.program[access].slot].dtype), reach.lanes);
  visit(access, reach, [&](const ir::Address& to) { store_number(frame_.builder, to, stored); });
}

void Arrays::scatter(Id id, Value mask) {
  ir::Builder& builder = frame_.builder;
  const Statement& statement = frame_.program[id];
  const int array = statement.slot;
  const int lanes = iteration_.lanes();
  const DType dtype = frame_.variant.logged_dtypes[array];
  std::vector<Value> indices;
  for (const Id index : std::span(statement.operands).first(frame_.program.arrays[array].rank))
    indices.push_back(frame_.get(index).real);
  const Value element = position(array, indices, dtype) - frame_.word({Word::Source::offset, array}, dtype);

  const Value on = splat(both(both(mask, is_healthy()), builder.constant({bool_}, true)), lanes);
  const ir::Address cursor{frame_.memory(Port::Source::cursors, array, int64, true), iteration_, {}, on};
  const Value slot = builder.load(cursor, lanes);
  builder.store(cursor, slot + 1);
  const Value has_room = on & (slot < frame_.word({Word::Source::capacity, array}, int64));
  const auto log = [&](Port::Source source, DType own, const Number& value) {
    store_number(builder, {frame_.memory(source, array, own, true), slot, {}, has_room},
                 splat(math::cast(value, own), lanes));
  };
  log(Port::Source::positions, dtype, {element});
  log(Port::Source::addends, frame_.program.arrays[array].dtype, frame_.get(statement.operands.back()));
}

void Arrays::check(Id id, Value mask) {
  const Statement& statement = frame_.program[id];
  Value index = frame_.get(statement.operands[0]).real;
  if (frame_.variant.index_dtype == int64) index = convert(index, int64);
  report(id, both(mask, (index < 0) | (index >= size(statement.slot, statement.axis, index.dtype()))), index);
}

void Arrays::report(Id id, Value is_faulty, Value index) {
  ir::Builder& builder = frame_.builder;
  builder.if_rarely(any(is_faulty) & is_healthy(), [&] {
    failed_->set(true);
    const Value near = max(min(convert(index, int64), Fault::furthest), -Fault::furthest);
    const Value codes =
        select(is_faulty, bits(near + Fault::furthest) | (static_cast<uint64_t>(id + 1) << Fault::index_bits), 0);
    // A fault is one word, so whichever of several threads writes last, the report is true.
    const int status = frame_.memory(Port::Source::status, 0, uint64, true);
    const Value zero = builder.constant({int32}, 0);
    Value first = extract(codes, 0);
    for (int lane = 1; lane < codes.lanes(); ++lane) first = select(first != 0, first, extract(codes, lane));
    builder.store({status, zero, {}, builder.load({status, zero}) == 0}, first);
  });
}

// Each element remembers the iteration that wrote it, and the one that read it or that several did.
void Arrays::watch(Id access, const Reach& reach) {
  constexpr int several = -1;
  ir::Builder& builder = frame_.builder;
  const Statement& statement = frame_.program[access];
  const Reach::Scattered elements = reach.scattered();
  const Value on = both(elements.mask, is_healthy());
  const int lanes = std::max({elements.positions.lanes(), on.lanes(), iteration_.lanes()});
  const auto marks = [&](Port::Source source, Value guard) {
    return ir::Address{
        frame_.memory(source, statement.slot, int64, true), splat(elements.positions, lanes), {}, splat(guard, lanes)};
  };
  const ir::Address writers = marks(Port::Source::writers, on);
  const ir::Address readers = marks(Port::Source::readers, on);
  const Value own = splat(iteration_ + 1, lanes);
  const auto is_foreign = [&](const ir::Address& address) {
    const Value mark = builder.load(address, lanes);
    return (mark != 0) & (mark != own);
  };

  // Lanes that share an element find that out by reading their own mark back.
  Value races = is_foreign(writers);
  if (statement.stores()) {
    builder.store(writers, own);
    races = races | is_foreign(writers) | is_foreign(readers);
  } else {
    builder.store(readers, select(is_foreign(readers), several, own));
    builder.store(marks(Port::Source::readers, is_foreign(readers)), own.like(several));
  }
  report(access, races, elements.positions);
}

}  // namespace isobit::lang
