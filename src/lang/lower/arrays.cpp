#include "lang/lower/arrays.h"

#include <array>

#include "block/group.h"
#include "block/loops.h"
#include "lang/lower/narration.h"
#include "math/number.h"

namespace isobit::lang {

using block::both;
using ir::Value;

Arrays::Arrays(Frame& frame) : frame_(frame), role_(frame.variant.role) {
  const auto notes = std::span(frame.variant.notes).subspan(frame.phase.first);
  const Value zero = frame.builder.constant({int64}, 0);
  const bool may_fail =
      role_.speculates() || !role_.journaled.empty() || std::ranges::any_of(notes, &Note::is_unproven);
  // A CPU's thread ends at its fault. A GPU's must still meet the others of its group.
  if (may_fail && frame.is_gpu()) failed_.emplace(frame.builder.constant({bool_}, false));
  const auto steers = [&](int array) { return frame.liveness.is_read[array]; };
  if (role_.speculates() && std::ranges::any_of(role_.watched, steers)) fuel_.emplace(zero);
  for (Id id = frame.phase.first; id < frame.phase.last && !fuel_ && !role_.is_serial; ++id) {
    if (frame.program[id].kind == Kind::stop && frame.variant.notes[id].is_unproven) fuel_.emplace(zero);
  }
  for (const int array : role_.journaled) saved_.try_emplace(array, zero);
  for (const int array : role_.logged) logs_.try_emplace(array, frame, array);
  for (const int array : role_.deferred) deferred_.try_emplace(array, frame, array);
}

void Arrays::begin_iterations(Value exist) {
  for (auto& [array, log] : logs_) log.begin(iteration_, exist);
  for (auto& [array, changes] : deferred_) changes.begin();
}

void Arrays::end_iterations(Value stores, Value count) {
  for (auto& [array, log] : logs_) log.end(stores);
  const Value lanes = frame_.builder.constant({int64}, frame_.variant.lanes);
  for (const auto& [array, changes] : deferred_) changes.apply(count.exists() ? min(count, lanes) : lanes);
}

void Arrays::set_iteration(Value number) {
  iteration_ = number;
  if (fuel_) fuel_->set(frame_.argument({ArgumentKind::fuel}, int64));
}

void Arrays::burn_fuel(Id loop) {
  if (!fuel_ || (!frame_.program[loop].operands.empty() && frame_.program.has_host_operands(loop))) return;
  const Value left = fuel_->get() - 1;
  fuel_->set(left);
  report(loop, left < 0, left);
}

Value Arrays::stride(int array, int axis, DType dtype) {
  const bool is_unit = axis == frame_.program.arrays[array].rank - 1 && frame_.variant.has_unit_step[array];
  if (const int64_t known = frame_.variant.short_strides[array][axis]) return frame_.builder.constant({dtype}, known);
  return is_unit ? Value() : frame_.argument({ArgumentKind::stride, array, axis}, dtype);
}

Value Arrays::position(int array, std::span<const Value> indices, DType dtype) {
  Value sum = frame_.argument({ArgumentKind::offset, array}, dtype);
  for (int axis = 0; axis < length(indices); ++axis) {
    const Value step = stride(array, axis, dtype);
    sum = sum + (step.exists() ? convert(indices[axis], dtype) * step : convert(indices[axis], dtype));
  }
  return sum;
}

void Arrays::visit(Id access, const Footprint& footprint, bool writes,
                   const std::function<void(const ir::Address&)>& move) {
  const Statement& statement = frame_.program[access];
  const int memory =
      frame_.memory(BufferKind::array, statement.slot, frame_.program.arrays[statement.slot].dtype, writes);
  const auto as_ramp = [&] {
    ir::Address address{memory,
                        footprint.first,
                        footprint.lanes > 1 ? footprint.stride : Value(),
                        footprint.guard,
                        {.aligned = footprint.is_aligned}};
    if (failed_)
      address.guard = address.is_counted() ? select(is_healthy(), address.guard, 0) : both(address.guard, is_healthy());
    if (frame_.variant.prefetches && footprint.lanes > 1 && !address.stride.exists())
      block::prefetch_next_page(frame_.builder, address, frame_.program.arrays[statement.slot].dtype, footprint.lanes);
    move(address);
  };
  const auto scattered = [&] {
    const auto [positions, mask] = footprint.scattered();
    const Value guard = both(mask, is_healthy());
    move({memory, splat(positions, footprint.lanes), {}, guard.exists() ? splat(guard, footprint.lanes) : guard});
  };
  if (!footprint.first.exists()) return scattered();
  if (!footprint.is_ramp.exists()) return as_ramp();
  frame_.builder.if_then(footprint.is_ramp, as_ramp, scattered);
}

Number Arrays::fetch(Id access, const Footprint& footprint) {
  const DType dtype = frame_.program.arrays[frame_.program[access].slot].dtype;
  Number loaded;
  if (!footprint.is_ramp.exists()) {
    visit(access, footprint, false,
          [&](const ir::Address& from) { loaded = load_number(frame_.builder, from, dtype, footprint.lanes); });
    return loaded;
  }
  const block::FieldsVariable either(fields_of(filled(frame_.builder, dtype, footprint.lanes)));
  visit(access, footprint, false, [&](const ir::Address& from) {
    either.set(fields_of(load_number(frame_.builder, from, dtype, footprint.lanes)));
  });
  return number_of(either.get());
}

Number Arrays::load(Id access, const Footprint& footprint) {
  if (role_.pass == Role::Pass::verify) watch(access, footprint);
  return fetch(access, footprint);
}

void Arrays::change(Id access, const Footprint& footprint, const std::function<Number()>& value) {
  const Statement& statement = frame_.program[access];
  const DType dtype = frame_.program.arrays[statement.slot].dtype;
  if (role_.speculates()) watch(access, footprint);
  if (!frame_.liveness.is_changed[statement.slot]) return;
  if (role_.journals(statement.slot)) save(access, footprint);
  Number stored = splat(math::cast(value(), dtype), footprint.lanes);
  if (statement.updates()) stored = math::apply(*statement.op, std::array{fetch(access, footprint), stored}, dtype);
  visit(access, footprint, true, [&](const ir::Address& to) { store_number(frame_.builder, to, stored); });
}

void Arrays::log(Id access, Value mask) {
  const Statement& statement = frame_.program[access];
  const int array = statement.slot;
  if (role_.pass == Role::Pass::count) return logs_.at(array).skip(mask);
  std::vector<Value> indices;
  for (const Id index : frame_.program.indices(statement)) indices.push_back(frame_.get(index).real);
  if (role_.defers(array)) {
    return deferred_.at(array).append(access, position(array, indices, frame_.variant.index_dtype),
                                      frame_.get(statement.operands.back()), mask);
  }
  const DType dtype = frame_.variant.logs[array].key_dtype;
  const Value element = position(array, indices, dtype) - frame_.argument({ArgumentKind::offset, array}, dtype);
  logs_.at(array).append(element, frame_.get(statement.operands.back()), mask);
}

void Arrays::check(Id id, Value mask) {
  const Statement& statement = frame_.program[id];
  Value index = frame_.get(statement.operands[0]).real;
  if (frame_.variant.index_dtype == int64) index = convert(index, int64);
  // As unsigned, a negative index is greater than any size.
  report(id, both(mask, bits(index) >= bits(size(statement.slot, statement.axis, index.dtype()))), index);
}

void Arrays::message(Id id) {
  ir::Builder& builder = frame_.builder;
  if (role_.pass == Role::Pass::narrate) transcribe(frame_, id, is_healthy());
  if (frame_.variant.notes[id].is_unproven) report(id, builder.constant({bool_}, true), builder.constant({int32}, 0));
}

Value Arrays::cast_to_index(Id cast, Value mask) {
  const Note& note = frame_.variant.notes[cast];
  const Value x = frame_.get(frame_.program[cast].operands[0]).real;
  report(note.checked_by, both(mask, abs(x) >= index_reach), x, true, note.shift);
  return convert(select(abs(x) < index_reach, x, 0), int32);
}

void Arrays::report(Id id, Value is_faulty, Value index, bool stops, int shift) {
  ir::Builder& builder = frame_.builder;
  builder.if_rarely(both(any(is_faulty), is_healthy()), [&] {
    // This works on scalars, because a vector of int64 would halve all the vectors of a CPU's kernel.
    Value first = extract(index, index.lanes() - 1);
    for (int lane = index.lanes() - 2; lane >= 0; --lane)
      first = select(extract(is_faulty, lane), extract(index, lane), first);
    const Value near = max(min(math::cast(first, int64), Fault::furthest - shift), -Fault::furthest - shift) + shift;
    // A fault is one word, so whichever of several threads writes last, the report is true.
    const bool narrates = role_.pass == Role::Pass::narrate;
    const BufferKind kind = role_.speculates() ? BufferKind::gate : narrates ? BufferKind::faults : BufferKind::status;
    const int status = frame_.memory(kind, 0, uint64, true);
    const Value own = narrates ? builder.group_id(int32) : builder.constant({int32}, 0);
    builder.store({status, own, {}, builder.load({status, own}) == 0},
                  bits(near + Fault::furthest) | (static_cast<uint64_t>(id + 1) << Fault::index_bits));
    if (stops) failed_ ? failed_->set(true) : builder.exit();
  });
}

Footprint::Scattered Arrays::each_lane(const Footprint& footprint, int lanes) {
  const auto [positions, mask] =
      footprint.scattered
          ? footprint.scattered()
          : Footprint::Scattered{
                footprint.first + frame_.builder.lane_numbers({footprint.first.dtype(), footprint.lanes}),
                footprint.guard};
  const Value on = both(both(mask, is_healthy()), frame_.builder.constant({bool_}, true));
  lanes = std::max({lanes, positions.lanes(), on.lanes()});
  return {splat(positions, lanes), splat(on, lanes)};
}

void Arrays::watch(Id access, const Footprint& footprint) {
  const Statement& statement = frame_.program[access];
  if (!role_.watches(statement.slot)) return;
  const DType dtype = frame_.variant.index_dtype;
  const bool claims = role_.pass == Role::Pass::claim;
  const auto [positions, on] = each_lane(footprint, iteration_.lanes());
  const Value elements = positions - frame_.argument({ArgumentKind::offset, statement.slot}, positions.dtype());
  const ir::Address marks{frame_.memory(BufferKind::marks, statement.slot, dtype, claims), elements, {}, on};
  const Value own = splat(convert(iteration_, dtype) + 1, elements.lanes());
  if (claims) return frame_.builder.store(marks, own);
  // A store that the claims missed has no mark, and counts as a meeting.
  const Value mark = frame_.builder.load(marks, elements.lanes());
  const Value is_foreign = statement.changes_array() ? mark != own : (mark != own) & (mark != 0);
  report(access, on & is_foreign, elements, frame_.program[frame_.phase.first].slot == 0);
}

// All threads take their first entry, then all their second, and so on. The threads of a program make their stores in
// step, so going through the journal backward ends with each element's oldest value.
void Arrays::save(Id access, const Footprint& footprint) {
  ir::Builder& builder = frame_.builder;
  const int array = frame_.program[access].slot;
  const DType dtype = frame_.program.arrays[array].dtype;
  const auto [positions, mask] = each_lane(footprint);
  const int lanes = positions.lanes();
  const Value threads = frame_.argument({ArgumentKind::threads}, int64);
  const Value used = saved_.at(array).get();
  saved_.at(array).set(used + lanes);
  report(access, (used + lanes) * threads > frame_.argument({ArgumentKind::room, array}, int64), used);

  const Value on = both(mask, is_healthy());
  const Value thread = builder.group_id(int64) * frame_.variant.group_size + builder.thread_id(int64);
  const Value entries = (used + builder.lane_numbers({int64, lanes})) * threads + thread;
  const Number old =
      load_number(builder, {frame_.memory(BufferKind::array, array, dtype, true), positions, {}, on}, dtype, lanes);
  store_number(builder, {frame_.memory(BufferKind::saved_values, array, dtype, true), entries, {}, on}, old);
  builder.store({frame_.memory(BufferKind::saved_positions, array, int64, true), entries, {}, on},
                convert(positions, int64) + 1);
}

TileWindow::TileWindow(Frame& frame, Arrays& arrays, Id access) {
  const Statement& statement = frame.program[access];
  const Shape extents = frame.program.extents(statement);
  const int rank = length(extents);
  const int leading = rank - length(statement.shape());
  mask = statement.operands[rank];
  operand = statement.operands[rank + 1];

  std::vector<Value> offsets(rank);
  for (int axis = 0; axis < rank; ++axis) {
    offsets[axis] = frame.get(statement.operands[axis]).real;
    if (axis >= leading) strides_.push_back(arrays.stride(statement.slot, axis, arrays.scalar_dtype()));
    if (!statement.clips && mask == none) continue;
    // An offset that is further out leaves out no more, and could overflow.
    const DType dtype = frame.variant.index_dtype == int32 ? offsets[axis].dtype() : int64;
    const Value size = arrays.size(statement.slot, axis, dtype);
    const Value offset = min(max(convert(offsets[axis], dtype), -extents[axis]), size);
    const Value first = convert(max(-offset, 0), int32);
    const Value end = convert(min(size - offset, extents[axis]), int32);
    if (axis < leading) {
      has_row_ = both(has_row_, first < end);
    } else {
      firsts_.push_back(first);
      ends_.push_back(end);
    }
  }
  origin_ = arrays.position(statement.slot, offsets, arrays.scalar_dtype());
}

Value TileWindow::position(std::span<const Value> at) const {
  Value sum = origin_;
  for (int axis = 0; axis < length(at); ++axis) {
    const Value index = convert(at[axis], origin_.dtype());
    sum = sum + (strides_[axis].exists() ? index * strides_[axis] : index);
  }
  return sum;
}

Value TileWindow::is_inside(std::span<const Value> at) const {
  Value inside = has_row_;
  for (int axis = 0; is_tested() && axis < length(at); ++axis) {
    const Value index = convert(at[axis], int32);
    inside = both(inside, bits(index - firsts_[axis]) < bits(ends_[axis] - firsts_[axis]));
  }
  return inside;
}

}  // namespace isobit::lang
