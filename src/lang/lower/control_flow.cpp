#include "lang/lower/control_flow.h"

#include <utility>

#include "base/check.h"
#include "block/group.h"
#include "lang/analyze/estimate.h"
#include "lang/analyze/inner_loops.h"
#include "lang/analyze/lanes.h"
#include "math/number.h"

namespace isobit::lang {

using block::both;
using ir::Value;

namespace {

/// A few instructions on registers cost less than asking whether any lane needs them.
bool is_worth_skipping(const Program& program, Id branch) {
  constexpr int cheap = 16;
  int cost = 0;
  for (Id id = branch + 1; id < program[branch].end; ++id) {
    const Statement& statement = program[id];
    if (statement.accesses() || statement.kind == Kind::check || statement.is_jump() || statement.end != none)
      return true;
    if (statement.is_message()) return true;
    cost += cost_of(statement);
  }
  return cost > cheap;
}

}  // namespace

ControlFlow::ControlFlow(Frame& frame, Arrays& arrays, Tiles* tiles)
    : frame_(frame),
      program_(frame.program),
      arrays_(arrays),
      visits_(frame, arrays),
      tiles_(tiles),
      lanes_(tiles != nullptr ? 1 : frame.variant.lanes),
      varies_(program_.size(), false),
      is_hoisted_(varies_) {
  if (lanes_ > 1) varies_ = find_varying(program_, frame.phase.first, frame.variant.role, frame.is_gpu());
}

Tiles& ControlFlow::tiles() const {
  invariant(tiles_ != nullptr, "tiles exist only in a grid of programs");
  return *tiles_;
}

Value ControlFlow::lanes_on() {
  if (mask_.exists() || !iterations_.count.exists()) return mask_;
  return frame_.builder.lane_numbers({int32, lanes_}) < convert(min(iterations_.count, lanes_), int32);
}

Value ControlFlow::storing_thread() {
  return tiles_ != nullptr && frame_.is_gpu() ? frame_.builder.thread_id(int32) == 0 : Value();
}

std::vector<Fields> ControlFlow::run_iterations(const Iterations& iterations) {
  const Id parallel = frame_.phase.first;
  const Id end = program_[parallel].end;
  iterations_ = iterations;
  mask_ = iterations.mask;
  for (const Id total : frame_.totals()) {
    places_.insert_or_assign(total,
                             Local{block::FieldsVariable(identity(frame_.builder, program_[total], lanes_)), ir::none});
  }
  const auto body = [&] {
    open_loop(parallel).counters = iterations.at;
    if (!frame_.variant.role.scanned.empty()) visits_.begin(lanes_on());
    block(parallel + 1, end);
  };
  arrays_.begin_iterations(lanes_on());
  if (mask_.exists()) {
    frame_.builder.if_then(any(mask_), [&] {
      if (lanes_ == 1) mask_ = {};
      body();
    });
  } else {
    body();
  }
  arrays_.end_iterations(storing_thread(), iterations.count);
  std::vector<Fields> leaves;
  for (const Id total : frame_.totals()) leaves.push_back(places_.at(total).fields.get());
  return leaves;
}

void ControlFlow::block(Id first, Id last) {
  for (Id id = first; id < last; ++id) {
    const Statement& statement = program_[id];
    if (frame_.is_live(id) && !is_hoisted_[id]) run(id);
    if (statement.is_jump()) return;
    if (statement.end == none) continue;
    const Id loop = program_.loop_of(id);
    bool jumps = false;
    while (id + 1 < statement.end) {
      ++id;
      jumps = jumps || (program_[id].is_jump() && frame_.is_live(id) && program_.loop_of(id) == loop);
    }
    if (jumps && id + 1 < last) return under(loops_.at(loop).is_in_trip.get(), [&] { block(id + 1, last); });
  }
}

void ControlFlow::run(Id id) {
  const Statement& statement = program_[id];
  const std::vector<Id>& operands = statement.operands;
  switch (statement.kind) {
    case Kind::serial:
      if (tiles_ != nullptr && tiles_->run_loop(id)) return;
      return inner_loop(id);
    case Kind::branch: return branch(id);
    case Kind::break_:
    case Kind::continue_: return jump(id);
    case Kind::index: return index(id);
    case Kind::variable: declare(id, id); return write(id, operands[0]);
    case Kind::escape: return write(id, operands[0]);
    case Kind::write: return write(operands[0], operands[1]);
    case Kind::read: return read(operands[0], id);
    case Kind::accumulate: return accumulate(statement);
    case Kind::check: return arrays_.check(id, varies_[id] ? lanes_on() : Value());
    case Kind::print:
    case Kind::stop: return arrays_.message(id);
    case Kind::load:
    case Kind::store:
    case Kind::update: return access(id);
    case Kind::local: return;
    case Kind::load_local:
    case Kind::store_local: return local_arrays_.access(id, mask_);
    case Kind::scatter: return scatter(id);
    case Kind::item: return frame_.set(id, tiles().item(operands[0]));
    default: return statement.is_tile() ? tiles().run(id) : compute(id);
  }
}

void ControlFlow::compute(Id id) {
  if (frame_.variant.notes[id].checked_by == none) return frame_.compute(id);
  frame_.set(id, {convert(arrays_.cast_to_index(id, varies_[id] ? lanes_on() : Value()), frame_.held_dtype(id))});
}

// A region that touches memory runs only if some lane is on, so an access that all lanes share needs no mask.
void ControlFlow::under(Value condition, const std::function<void()>& body, bool may_skip) {
  const Value outer = mask_;
  if (condition.lanes() > 1) condition = mask_ = both(lanes_on(), condition);
  may_skip || condition.lanes() == 1 ? frame_.builder.if_then(any(condition), body) : body();
  mask_ = outer;
  if (tiles_ != nullptr) tiles_->join();
}

void ControlFlow::branch(Id id) {
  const Statement& statement = program_[id];
  std::vector<Id> escapes;
  for (Id inner = id; inner < statement.end; ++inner) {
    if (program_[inner].kind == Kind::escape && program_[inner].slot == id && frame_.is_live(inner))
      escapes.push_back(inner);
  }
  for (const Id escape : escapes) declare(escape, id);
  under(frame_.get(statement.operands[0]).real, [&] { block(id + 1, statement.end); }, is_worth_skipping(program_, id));
  for (const Id escape : escapes) read(escape, escape);
}

ControlFlow::Loop& ControlFlow::open_loop(Id id) {
  const Value all = frame_.builder.constant({bool_, lanes_of(id)}, true);
  return loops_.insert_or_assign(id, Loop{{}, ir::Variable(all), ir::Variable(all)}).first->second;
}

void ControlFlow::inner_loop(Id id) {
  // A compiler cannot move a load out of the loop, since it does not know that the load is safe and that no store
  // aliases it.
  const std::vector<bool> outer = is_hoisted_;
  for (Id load = id + 1; tiles_ == nullptr && load < program_[id].end; ++load) {
    if (program_[load].kind != Kind::load || !frame_.is_live(load) || is_hoisted_[load] ||
        !is_invariant(program_, frame_.phase, frame_.variant.notes, load, id))
      continue;
    access(load);
    is_hoisted_[load] = true;
  }
  open_loop(id);
  if (tiles_ == nullptr && is_unrolled(program_, id)) {
    unroll(id, 0);
  } else if (const std::vector<Id> checks = checks_of_index(id); !checks.empty()) {
    check_ahead(id, checks);
  } else {
    serial_loop(id, 0);
  }
  is_hoisted_ = outer;
}

std::vector<Id> ControlFlow::checks_of_index(Id loop) const {
  constexpr int short_body = 100;
  const Statement& opener = program_[loop];
  if (frame_.is_gpu() || frame_.variant.lanes > 1 || opener.operands.size() != 1 || opener.end - loop > short_body ||
      program_.nests_loop(loop, opener.end))
    return {};
  std::vector<Id> checks;
  for (Id id = loop; id < opener.end; ++id) {
    if (program_[id].kind == Kind::check && frame_.is_live(id) && program_[id].operands[0] == loop + 1)
      checks.push_back(id);
  }
  return checks;
}

// If both ends of the loop's range pass, a copy of the loop runs without these checks.
void ControlFlow::check_ahead(Id loop, std::span<const Id> checks) {
  const auto bound = [&](int which) { return frame_.get(program_[loop + 1].operands[which], int64); };
  Value passes = (bound(0) >= 0) & (bound(2) > 0);
  for (const Id check : checks)
    passes = passes & (bound(1) <= arrays_.size(program_[check].slot, program_[check].axis, int64));
  const auto run_loop = [&](bool is_checked) {
    for (const Id check : checks) is_hoisted_[check] = !is_checked;
    open_loop(loop);
    serial_loop(loop, 0);
  };
  frame_.builder.if_then(!passes, [&] { run_loop(true); }, [&] { run_loop(false); }, ir::rare_branch);
}

void ControlFlow::unroll(Id id, int axis) {
  if (axis == length(program_[id].operands)) return block(id + 1, program_[id].end);
  for (int64_t trip = 0; trip < literal_count(program_, id, axis); ++trip) {
    std::vector<Value>& counters = loops_.at(id).counters;
    counters.resize(axis);
    counters.push_back(frame_.builder.constant({int32}, trip));
    unroll(id, axis + 1);
  }
}

void ControlFlow::serial_loop(Id id, int axis) {
  const Statement& statement = program_[id];
  Loop& loop = loops_.at(id);
  const Value count = statement.operands.empty() ? Value() : frame_.get(statement.operands[axis]).real;
  const ir::Variable counter(frame_.builder.constant({count.exists() ? count.dtype() : int32}, 0));
  const Value outer = mask_;
  frame_.builder.while_loop(
      [&] {
        loop.counters.push_back(counter.get());
        Value on = both(loop.is_in_loop.get(), count.exists() ? loop.counters[axis] < count : Value());
        if (on.lanes() > 1) on = mask_ = both(lanes_on(), on);
        // A search that ran off its array's end would never stop.
        return both(any(on), arrays_.is_healthy());
      },
      [&] {
        if (tiles_ != nullptr) tiles_->join();
        arrays_.burn_fuel(id);
        loop.is_in_trip.set(true);
        axis + 1 < length(statement.operands) ? serial_loop(id, axis + 1) : block(id + 1, statement.end);
        counter.set(loop.counters[axis] + 1);
      });
  mask_ = outer;
  if (tiles_ != nullptr) tiles_->join();
}

void ControlFlow::jump(Id id) {
  const Id target = program_.loop_of(id);
  const Loop& loop = loops_.at(target);
  const auto leave = [&](const ir::Variable& is_in) {
    is_in.set(varies_[target] && mask_.exists() ? ir::Input(is_in.get() & !mask_) : ir::Input(false));
  };
  leave(loop.is_in_trip);
  if (program_[id].kind == Kind::break_) leave(loop.is_in_loop);
}

void ControlFlow::index(Id id) {
  const Statement& statement = program_[id];
  const DType dtype = frame_.held_dtype(id);
  const Value start = frame_.get(statement.operands[0], dtype);
  const Value step = frame_.get(statement.operands[2], dtype);
  Value counter = convert(loops_.at(statement.region).counters[statement.axis], dtype);
  if (iterations_.is_ramp && statement.region == frame_.phase.first && varies_[id]) {
    if (step.constant_bits() == 1U) return frame_.set_ramp(id, {convert(start, int64) + iterations_.at.back()});
    counter = counter + frame_.builder.lane_numbers({dtype, lanes_});
  }
  frame_.set(id, {splat(start + counter * step, lanes_of(id))});
}

void ControlFlow::declare(Id place, Id here) {
  if (program_[place].is_tile()) return tiles().declare(place, here);
  const Number zero = filled(frame_.builder, frame_.held_dtype(place), lanes_of(place));
  places_.insert_or_assign(place, Local{block::FieldsVariable(fields_of(zero)), mask_.id()});
}

void ControlFlow::write(Id place, Id value) {
  if (program_[place].is_tile()) return tiles().write(place, value);
  const auto& [fields, own_mask] = places_.at(place);
  const bool keeps_lanes = program_[place].kind == Kind::variable && varies_[place] && mask_.id() != own_mask;
  const Number fresh = math::cast(frame_.get(value), frame_.held_dtype(place));
  fields.set(fields_of(choose(keeps_lanes ? mask_ : Value(), fresh, number_of(fields.get()))));
}

void ControlFlow::read(Id place, Id result) {
  if (program_[place].is_tile()) return tiles().read(place, result);
  frame_.set(result, number_of(places_.at(place).fields.get()));
}

void ControlFlow::accumulate(const Statement& statement) {
  Id total = program_[frame_.phase.first].end;
  while (program_[total].slot != statement.slot) ++total;
  const block::FieldsVariable& leaf = places_.at(total).fields;
  const Number more = math::cast(frame_.get(statement.operands[0]), program_[total].dtype);
  const Fields old = leaf.get();
  leaf.set(
      fields_of(choose(mask_, number_of(program_[total].reduction->combine(old, fields_of(more))), number_of(old))));
}

void ControlFlow::scatter(Id id) {
  LogWriter* log = arrays_.log_of(program_[id].slot);
  if (log == nullptr) return tiles().run(id);
  if (frame_.variant.role.pass == Role::Pass::run) tiles().log(id, *log);
  log->advance(layout::element_count(program_[id].shape()));
}

void ControlFlow::access(Id id) {
  const Statement& statement = program_[id];
  const Value own = statement.changes_array() ? storing_thread() : Value();
  if (frame_.variant.role.scans(statement.slot)) return visits_.access(id, lanes_on());
  if (frame_.variant.role.logs(statement.slot) || frame_.variant.role.defers(statement.slot))
    return arrays_.log(id, both(lanes_on(), own));
  const std::span<const Id> indices = program_.indices(statement);
  const auto varying = std::ranges::count_if(indices, [&](Id index) { return varies_[index]; });
  Footprint footprint{.lanes = varies_[id] ? lanes_ : 1};
  footprint.scattered = [&] {
    std::vector<Value> at;
    for (const Id index : indices) at.push_back(frame_.get(index).real);
    return Footprint::Scattered{arrays_.position(statement.slot, at, frame_.variant.index_dtype),
                                both(lanes_on(), own)};
  };

  const auto ramp = std::ranges::find_if(indices, [&](Id index) { return frame_.ramp_of(index).first.exists(); });
  if (footprint.lanes == 1 || (varying == 1 && ramp != indices.end())) {
    std::vector<Value> at;
    for (const Id index : indices) at.push_back(varies_[index] ? frame_.ramp_of(index).first : frame_.get(index).real);
    footprint.first = arrays_.position(statement.slot, at, arrays_.scalar_dtype());
  }
  if (footprint.lanes > 1 && footprint.first.exists()) {
    footprint.stride = arrays_.stride(statement.slot, static_cast<int>(ramp - indices.begin()), arrays_.scalar_dtype());
    footprint.guard = iterations_.count;
    footprint.is_ramp = frame_.ramp_of(*ramp).holds;
    if (mask_.exists()) {
      const Value mask = std::exchange(mask_, {});
      footprint.is_ramp = both(footprint.is_ramp, !any(both(lanes_on(), !mask)));
      mask_ = mask;
    }
  }

  if (tiles_ != nullptr) tiles_->before_access(id);
  if (!statement.changes_array()) return frame_.set(id, arrays_.load(id, footprint));
  if (own.exists()) footprint.guard = own;
  arrays_.change(id, footprint, [&] { return frame_.get(statement.operands.back()); });
}

}  // namespace isobit::lang
