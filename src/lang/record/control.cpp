#include <utility>

#include "bridge/lang.h"
#include "lang/record/recorder.h"

namespace isobit::lang {
namespace {

/// Each reduction has a buffer of leaves on a CPU's stack.
constexpr int most_reductions = 16;

const std::string& name_of(const VariableState& state) {
  return Recorder::current().program().variable_names[state.number];
}

VariableState& state_of(Handle handle) {
  Recorder& recorder = Recorder::current();
  VariableState& state = recorder.variables[recorder.number(handle)];
  require(recorder.is_open(state.region), "{} was used after the loop or branch that made it; make it before that",
          name_of(state));
  return state;
}

bool is_shared(const VariableState& state) {
  return state.region == none && Recorder::current().parallel_loop() != none;
}

/// Notes that the current parallel loop carries a variable from one iteration to the next, other than by a reduction.
void carry(const VariableState& state) {
  Recorder& recorder = Recorder::current();
  require<RaceError>(
      recorder.program()[recorder.parallel_loop()].slot == 0,
      "{} is shared by a grid of programs, which may either read it or reduce into it, with one of +=, *=, max "
      "and min; use a new name inside the loop, or keep it in an array",
      name_of(state));
  recorder.ordered_loops.insert(recorder.top_loops);
}

void declare(VariableState& state) {
  Statement place = like(value_of(state.value), Kind::variable, {state.value});
  place.slot = state.number;
  state.place = id_of(append(std::move(place)));
}
Value read(const VariableState& state) { return append(like(value_of(state.value), Kind::read, {state.place})); }

void serial_region(Statement opener, const Block& body) {
  Recorder& recorder = Recorder::current();
  const bool is_top = recorder.innermost() == none;
  for (VariableState& state : recorder.variables) {
    if (is_top && state.region == none) declare(state);
  }
  recorder.region(std::move(opener), body);
  for (VariableState& state : recorder.variables) {
    if (!is_top || state.region != none) continue;
    if (std::exchange(state.is_written, false)) state.value = id_of(read(state));
    state.place = none;
  }
}

Value as_condition(const Value& condition) {
  require<TypeError>(condition.shape().empty(), "a condition is one number, not a tile of {}; use where, or reduce it",
                     condition.shape());
  return astype(condition, bool_);
}

struct Trip {
  std::vector<Id> bounds;
  Value count;
};

Trip trip_of(const Range& range) {
  const Value start = as_index("range", range.start);
  const Value stop = as_index("range", range.stop);
  const Value step = as_index("range", range.step);
  require(literal_integer(step) != 0, "range: the step may not be 0");
  const auto count_between = [](const Value& low, const Value& high, const Value& stride) {
    Value span = literal_integer(low) == 0 ? high : apply("subtract", {high, low});
    if (literal_integer(stride) != 1)
      span = apply("add", {apply("floor_divide", {apply("subtract", {span, 1}), stride}), 1});
    return apply("where", {apply("less", {low, high}), apply("maximum", {span, 0}), 0});
  };
  const std::vector<Id> bounds = ids_of({start, stop, step});
  const Value up = count_between(start, stop, step);
  if (literal_integer(step) > 0) return {bounds, up};
  const Value down =
      apply("where", {apply("less", {step, 0}), count_between(stop, start, apply("negative", {step})), 0});
  return {bounds, apply("where", {apply("greater", {step, 0}), up, down})};
}

/// Holds a loop's counts. Calling it records the loop's region: the indices, and then the body.
struct LoopNest {
  LoopNest(const std::vector<Range>& ranges, const std::function<void(const Indices&)>& of_body) : body(of_body) {
    require(!ranges.empty() && length(ranges) <= 8, "a grid has 1 to 8 axes, not {}", ranges.size());
    for (const Range& range : ranges) counts.push_back(id_of(trips.emplace_back(trip_of(range)).count));
  }

  void operator()() const {
    Indices indices;
    for (const Trip& trip : trips)
      indices.push_back(
          append({.kind = Kind::index, .dtype = int64, .operands = trip.bounds, .axis = length(indices)}));
    body(indices);
  }

  const std::function<void(const Indices&)>& body;
  std::vector<Trip> trips;
  std::vector<Id> counts;
};

void serial_grid(const std::vector<Range>& ranges, const std::function<void(const Indices&)>& body) {
  const LoopNest grid(ranges, body);
  serial_region({.kind = Kind::serial, .operands = grid.counts}, grid);
}

void parallel_region(const std::vector<Range>& ranges, int threads, const std::function<void(const Indices&)>& body) {
  Recorder& recorder = Recorder::current();
  const LoopNest grid(ranges, body);
  const Id opened = recorder.region({.kind = Kind::parallel, .operands = grid.counts, .slot = threads}, grid);
  settle_updates(opened);

  std::vector<std::pair<VariableState*, Value>> totals;
  for (int number = 0; number < length(recorder.variables); ++number) {
    VariableState& state = recorder.variables[number];
    state.is_read = false;
    if (state.reduction == nullptr) continue;
    const DType dtype = math::accumulator_dtype(value_of(state.value).dtype());
    totals.emplace_back(&state,
                        append({.kind = Kind::total, .dtype = dtype, .slot = number, .reduction = state.reduction}));
  }
  require(length(totals) <= most_reductions || recorder.ordered_loops.contains(recorder.top_loops),
          "a parallel loop reduces into {} variables, past the limit of {}", totals.size(), most_reductions);
  for (const auto& [state, total] : totals) {
    const Value old = value_of(state->value);
    state->value = id_of(apply(std::exchange(state->reduction, nullptr)->op, {old, cast_like(total, old)}));
  }
}

void jump(Kind kind) {
  Recorder& recorder = Recorder::current();
  Id loop = recorder.innermost();
  while (loop != none && !recorder.program()[loop].is_loop()) loop = recorder.program()[loop].region;
  require(loop != none, "there is no loop to leave or continue");
  if (kind == Kind::break_ && recorder.program()[loop].kind == Kind::parallel) {
    require(recorder.program()[loop].slot == 0, "a grid of programs cannot break; use continue");
    recorder.ordered_loops.insert(recorder.top_loops);
  }
  append({.kind = kind});
}

}  // namespace

Variable::Variable(const Value& initial, std::string name) {
  Recorder& recorder = Recorder::current();
  const Id value = id_of(first_value(length(recorder.variables), initial));
  const Id region = recorder.innermost();
  handle_ = recorder.handle(length(recorder.variables));
  recorder.program().variable_names.push_back(std::move(name));
  VariableState& state = recorder.variables.emplace_back(VariableState{handle_.number, region, value});
  if (region != none) declare(state);
}

Variable::operator Value() const {
  VariableState& state = state_of(handle_);
  if (is_shared(state)) {
    if (state.reduction != nullptr) carry(state);
    state.is_read = true;
  }
  return state.place == none ? value_of(state.value) : read(state);
}

Variable& Variable::operator=(const Value& value) {
  VariableState& state = state_of(handle_);
  const Id fresh = id_of(next_value(handle_.number, name_of(state), value_of(state.value), value));
  if (is_shared(state)) {
    carry(state);
  } else if (state.place == none) {
    state.value = fresh;
  } else {
    append({.kind = Kind::write, .operands = {state.place, fresh}});
    state.is_written = true;
  }
  return *this;
}

Variable& Variable::update(std::string_view op, const Value& value) {
  VariableState& state = state_of(handle_);
  if (!is_shared(state)) return *this = apply(op, {*this, value});
  const math::Reduction* reduction = math::find_reduction(op == "subtract" ? "add" : op);
  // A complex product has no exact identity for the iterations that leave it alone.
  if (reduction == &math::product_reduction && is_complex(value_of(state.value).dtype())) reduction = nullptr;
  if (reduction == nullptr || state.is_read || (state.reduction != nullptr && state.reduction != reduction)) {
    carry(state);
    return *this;
  }
  const Value old = value_of(state.value);
  const DType dtype = next_value(handle_.number, name_of(state), old, apply(op, {old, value})).dtype();
  require<TypeError>(dtype != bool_ || reduction != &math::sum_reduction,
                     "{} is bool, and cannot be added to; start it with 0 to count, or use max for 'any'",
                     name_of(state));
  state.reduction = reduction;
  const Value leaf = astype(value.is_weak() ? value : astype(value, dtype), math::accumulator_dtype(dtype));
  append({.kind = Kind::accumulate,
          .operands = {id_of(op == "subtract" ? apply("negative", {leaf}) : leaf)},
          .slot = handle_.number});
  return *this;
}

void parallel_grid(const std::vector<Range>& ranges, const std::function<void(const Indices&)>& body) {
  Recorder& recorder = Recorder::current();
  const bool is_ordered = recorder.innermost() != none || recorder.ordered_loops.contains(++recorder.top_loops);
  is_ordered ? serial_grid(ranges, body) : parallel_region(ranges, 0, body);
}

void serial_for(const Range& range, const std::function<void(Value)>& body) {
  serial_grid({range}, [&](const Indices& at) { body(at[0]); });
}

void while_loop(const std::function<Value()>& condition, const Block& body) {
  serial_region({.kind = Kind::serial}, [&] { if_then(condition(), body, break_loop); });
}

void if_then(const Value& condition, const Block& then, const Block& otherwise) {
  const Value holds = as_condition(condition);
  serial_region({.kind = Kind::branch, .operands = {id_of(holds)}}, then);
  if (otherwise) serial_region({.kind = Kind::branch, .operands = {id_of(apply("logical_not", {holds}))}}, otherwise);
}

void break_loop() { jump(Kind::break_); }
void continue_loop() { jump(Kind::continue_); }

Value escape(const Value& value) {
  Recorder& recorder = Recorder::current();
  std::vector<Statement>& code = recorder.program().code;
  const Id branch = recorder.innermost();
  invariant(branch != none && code[branch].kind == Kind::branch, "only a branch lets values escape");
  Id id = id_of(value);
  if (code[id].region != branch) return value;
  if (!code[id].is_host) {
    Statement escape = like(value, Kind::escape, {id});
    escape.slot = branch;
    escape.is_weak = code[id].is_weak;
    id = id_of(append(std::move(escape)));
  }
  code[id].region = code[branch].region;
  return value_of(id);
}

}  // namespace isobit::lang

void isobit::tile::programs(const std::vector<lang::Range>& ranges, Threads threads,
                            const std::function<void(const lang::Indices&)>& body) {
  require(threads.warp_size == 32 || threads.warp_size == 64, "programs: a warp has 32 or 64 threads, not {}",
          threads.warp_size);
  require(threads.warps > 0 && threads.warps <= 1024 / threads.warp_size && threads.warps == floor_pow2(threads.warps),
          "programs: warps is a power of two, for up to 1,024 threads, and {} of {} is not", threads.warps,
          threads.warp_size);
  require(
      lang::Recorder::current().innermost() == lang::none,
      "programs: a grid of programs stands at the top level of its kernel; move the loop or the branch around it into "
      "the programs, or into the caller");
  lang::Recorder::current().threads = threads;
  lang::parallel_region(ranges, threads.warps * threads.warp_size, body);
}
