#include "fusion/body.h"

#include <utility>

#include "block/fields.h"
#include "math/number.h"

namespace isobit::fusion {
namespace {

/// `position + along`. With many scalar accesses, a constant part of `along` is added in 64 bits, where compilers can
/// fold it into the address.
Value moved_on(Value position, Value along, bool is_scalar) {
  if (!is_scalar || along.dtype() == int64) return position + along;
  ir::Builder& builder = along.builder();
  const ir::Instruction sum = builder.kernel().code[along.id()];
  if (sum.op != ir::Opcode::add || !Value(&builder, sum.operands[1]).constant_bits())
    return convert(position + along, int64);
  return convert(position + Value(&builder, sum.operands[0]), int64) + convert(Value(&builder, sum.operands[1]), int64);
}

/// The same lanes of the same memory, each at an index of its own.
ir::Address lanewise(const ir::Address& run, Value indices) {
  const Value guard = run.is_counted() ? indices.builder().lane_numbers(indices.type()) < run.guard : run.guard;
  return {.memory = run.memory, .index = indices, .guard = guard.exists() ? splat(guard, indices.lanes()) : guard};
}

}  // namespace

Body::Body(const FusedKernel& kernel, const runtime::Launch& launch)
    : terms_(kernel.terms),
      schedule_(kernel.schedule),
      builder_(launch.empty_kernel(name(terms_))),
      sizes_(builder_.arguments(kernel.sizes, schedule_.index_dtype)),
      ports_(schedule_.access.size()),
      known_(terms_.size()),
      passes_(passes_of(terms_)),
      mailbox_(kernel.mailbox),
      is_gpu_(kernel.is_gpu) {
  if (schedule_.fixed_size > 0) sizes_.back() = index(schedule_.fixed_size);
  for (int id = 0; id < length(terms_); ++id) {
    const Term& term = terms_[id];
    const auto& [memory, offset, strides, border_strides, extent] = kernel.by_term[id];
    if (term.kind == Term::Kind::scalar) known_[id] = {builder_.argument(offset, term.dtype)};
    if (!term.has_port()) continue;
    ports_[term.slot] = {memory, index(offset), builder_.arguments(strides, schedule_.index_dtype),
                         builder_.arguments(border_strides, schedule_.index_dtype),
                         extent.position >= 0 ? index(extent) : Value()};
  }
  find_needs();
  begin_pass(0);
}

/// Stores and reductions come as early as they can. All else waits until one of them needs it, which saves registers.
void Body::find_needs() {
  needs_.assign(std::ranges::max(passes_) + 1, std::vector<bool>(terms_.size(), false));
  for (int id = length(terms_) - 1; id >= 0; --id) {
    const Term& term = terms_[id];
    if (term.reduction != nullptr || (term.kind == Term::Kind::store && term.stage == Stage::element))
      needs_[passes_[id]][id] = true;
    for (std::vector<bool>& needs : needs_) {
      for (const int operand : term.inputs())
        needs[operand] = needs[operand] || (needs[id] && terms_[operand].stage == Stage::element);
    }
  }
}

void Body::begin_pass(int pass) {
  pass_ = pass;
  combined_.clear();
  for (int id = 0; id < length(terms_); ++id) {
    const Term& term = terms_[id];
    if (term.reduction == nullptr || passes_[id] != pass) continue;
    const int first = combined_.empty() ? 0 : combined_.back().end;
    int end = first;
    for (const int operand : term.inputs()) end += is_complex(terms_[operand].dtype) ? 2 : 1;
    combined_.push_back({id, first, term.kind == Term::Kind::matmul ? first + 1 : end});
  }
}

bool Body::is_needed_again(int id) const {
  return needs_[pass_][id] &&
         std::any_of(needs_.begin() + pass_ + 1, needs_.end(), [&](const auto& needs) { return needs[id]; });
}

Value Body::size(int first, int last) {
  Value product = index(1);
  for (int axis = first; axis < last; ++axis) product = product * sizes_[axis];
  return product;
}

Value Body::guard(Value row_exists, Value remaining) const {
  if (!schedule_.ragged) return block::both(row_exists, remaining > 0);
  return row_exists.exists() ? select(row_exists, remaining, 0) : remaining;
}

ir::Address Body::address(const Term& term, const Site& site, int axis, LaneStep step) const {
  const PortValues& port = ports_[term.slot];
  Value position = port.offset;
  for (int other = 0; other < schedule_.rank; ++other) {
    if (other != axis || step == LaneStep::strided) position = position + site.at[other] * port.strides[other];
  }
  if (step == LaneStep::unit)
    position = moved_on(position, site.at[axis], lanes_at(site, term.stage) == 1 || schedule_.spacing > 1);
  Value stride = step == LaneStep::strided && lanes_at(site, term.stage) > 1 ? port.strides[axis] : Value();
  if (schedule_.spacing > 1 && term.stage == Stage::element && step != LaneStep::none) {
    stride = stride.exists() ? stride * schedule_.spacing : position.like(schedule_.spacing);
  }
  const bool is_counted = site.guard.exists() && site.guard.dtype() != bool_;
  return {
      .memory = port.memory,
      .index = position,
      .stride = stride,
      .guard = is_counted ? convert(site.guard, position.dtype()) : site.guard,
      .hints = {.aligned = schedule_.access[term.slot].aligned,
                .streaming = schedule_.streaming && term.kind == Term::Kind::store && term.stage == Stage::element}};
}

void Body::prefetch_after(const Term& term, ir::Address run, int lanes) {
  const auto& strides = ports_[term.slot].strides;
  if (schedule_.axis < schedule_.kept_rank && schedule_.kept_rank < schedule_.rank) {
    // The next step of rows, unless they are so short that it would come too soon.
    run.index =
        run.index + max(strides[schedule_.rank - 1] * cpu_column_step, block::page_bytes / itemsize(term.dtype));
    return block::prefetch(builder_, run, term.dtype, lanes);
  }
  // A later pass finds its own row in the cache, and has time to fetch the next.
  if (pass_ > 0) run.index = run.index + strides[schedule_.kept_rank - 1];
  // Short rows are read several abreast, so the next page may be among them.
  if (schedule_.result_lanes > 1) run.index = run.index + strides[schedule_.kept_rank - 1] * schedule_.result_lanes;
  block::prefetch_next_page(builder_, run, term.dtype, lanes);
}

Number Body::read(const Term& term, const Site& site) {
  const int axis = axis_of(term.stage);
  if (term.has_borders() || term.kind == Term::Kind::border) return read_bordered(term, site, axis);
  const LaneStep step = schedule_.access[term.slot].step;
  const int lanes = step == LaneStep::none ? 1 : lanes_at(site, term.stage);
  if (step == LaneStep::wrapping) return {builder_.load(lane_addresses(term, {site, axis, lanes}), lanes)};
  return read_from(term, address(term, site, axis, step), step, lanes);
}

Number Body::read_from(const Term& term, const ir::Address& from, LaneStep step, int lanes) {
  if (term.touches_memory()) {
    if (schedule_.streaming && !schedule_.tiled && step == LaneStep::unit && term.stage == Stage::element)
      prefetch_after(term, from, lanes);
    return is_complex(term.dtype) ? block::load_interleaved(builder_, from, lanes) : Number{builder_.load(from, lanes)};
  }
  const Value along = lanes > 1 ? builder_.lane_numbers({term.dtype, lanes}) : builder_.constant({term.dtype}, 0);
  const Value first = convert(from.index, term.dtype);
  // Showing the compiler that only the low bits differ lets lanes share a block of random numbers.
  if (from.hints.aligned) return {(first & -lanes) | along};
  return {first + (from.stride.exists() ? along * convert(from.stride, term.dtype) : along)};
}

ir::Address Body::lane_addresses(const Term& term, const Lanes& lanes) {
  const Site& site = lanes.site;
  const std::vector<Value>& strides = ports_[term.slot].strides;
  const ir::Address run = address(term, site, lanes.axis, LaneStep::strided);
  const Value along = builder_.lane_numbers({schedule_.index_dtype, lanes.count});
  const LaneStep step = step_along(term, lanes.axis);
  if (step != LaneStep::wrapping) {
    const int spacing = term.stage == Stage::element ? schedule_.spacing : 1;
    return lanewise(run, run.index + along * (step == LaneStep::unit ? index(spacing) : run.stride));
  }
  const int last = schedule_.rank - 1;
  // As on an odometer, an axis moves on if all after it start over.
  const auto on_restart = [&](int axis) { return strides[axis - 1] - sizes_[axis] * strides[axis]; };
  Value jump = index(0);
  for (int axis = (schedule_.kept_rank <= last ? schedule_.kept_rank : 0) + 1; axis < last; ++axis)
    jump = select(site.at[axis] + 1 == sizes_[axis], jump + on_restart(axis), 0);
  jump = jump + on_restart(last);

  const Value start = select(along < sizes_[last] - site.at[last], run.index, run.index + jump);
  return lanewise(run, start + along * strides[last]);
}

Number Body::read_gathered(const Term& term, const Site& site, Value offset) {
  const LaneStep step = schedule_.access[term.slot].step;
  ir::Address from = address(term, site, axis_of(term.stage), step);
  from.index = from.index + convert(offset, from.index.dtype());
  const int lanes = step == LaneStep::none && offset.lanes() == 1 ? 1 : lanes_at(site, term.stage);
  if (from.is_lanewise()) {
    const Value along = builder_.lane_numbers(from.index.type());
    const Value steps = from.stride.exists() ? along * convert(from.stride, along.dtype()) : along;
    from = lanewise(from, step == LaneStep::none ? from.index : from.index + steps);
  }
  return block::load_number(builder_, from, term.dtype, lanes);
}

void Body::write(const Term& term, const Site& site, const Number& value) {
  const ir::Address to = address(term, site, axis_of(term.stage), schedule_.access[term.slot].step);
  block::store_number(builder_, to, splat(value, lanes_at(site, term.stage)));
}

void Body::load(TermValues& values, const Site& site) {
  values.resize(terms_.size());
  for (int id = 0; id < length(terms_); ++id) {
    const Term& term = terms_[id];
    if (known_[id].real.exists()) values[id] = known_[id];
    if (term.kind == Term::Kind::load && needs_[pass_][id] && !values[id].real.exists() &&
        schedule_.access[term.slot].step != LaneStep::across) {
      values[id] = read(term, site);
    }
  }
}

void Body::gather(TermValues& values, const Site& site) {
  int end = length(terms_);
  while (end > 0 && terms_[end - 1].kind != Term::Kind::gather) --end;
  for (int id = 0; id < end; ++id) {
    if (needs_[pass_][id]) evaluate(values, id, site);
  }
}

void Body::prefetch_gathered(const Site& site) {
  // Whatever the addresses do not need is dead code.
  TermValues values;
  load(values, site);
  for (int id = 0; id < length(terms_); ++id) {
    const Term& term = terms_[id];
    if (term.kind != Term::Kind::store) evaluate(values, id, site);
    if (term.kind != Term::Kind::gather || schedule_.access[term.slot].step != LaneStep::unit) continue;
    const Value offset = values[term.operands[0]].real;
    if (offset.lanes() > 1) continue;
    ir::Address run = address(term, site, schedule_.axis, LaneStep::unit);
    run.index = run.index + offset;
    block::prefetch(builder_, run, term.dtype, lanes_at(site, term.stage));
  }
}

Value Body::load_along(const Term& term, const Site& site) {
  if (term.has_borders()) return read_bordered(term, site, schedule_.axis - 1).real;
  return builder_.load(address(term, site, schedule_.axis - 1, LaneStep::unit), schedule_.lanes);
}

/// Leaves a term alone if its operands have no values yet.
void Body::evaluate(TermValues& values, int id, const Site& site) {
  const Term& term = terms_[id];
  const bool is_done = values[id].real.exists();
  if (term.kind == Term::Kind::load || term.kind == Term::Kind::position) {
    values[id] = math::cast(is_done ? values[id] : read(term, site), term.dtype);
    return;
  }
  if (term.kind == Term::Kind::border) {
    // Loads ask their borders for themselves.
    const auto uses_its_value = [&](const Term& user) { return !user.has_borders() && user.operands[0] == id; };
    if (!is_done && std::ranges::any_of(terms_, uses_its_value)) values[id] = read(term, site);
    return;
  }
  std::vector<Number> operands(term.arity());
  for (int i = 0; i < length(operands); ++i) operands[i] = values[term.operands[i]];
  if (!std::ranges::all_of(operands, &Value::exists, &Number::real)) return;
  if (term.kind == Term::Kind::gather && !is_done) {
    values[id] = read_gathered(term, site, operands[0].real);
  } else if (term.kind == Term::Kind::apply && !is_done) {
    values[id] = math::apply(*term.op, operands, term.dtype);
  } else if (term.kind == Term::Kind::store && !is_done) {
    write(term, site, operands[0]);
    values[id] = operands[0];
  }
}

Partials Body::leaves(TermValues& values, const Site& site) {
  for (int id = 0; id < length(terms_); ++id) {
    if (needs_[pass_][id]) evaluate(values, id, site);
  }
  Partials all;
  for (const Combined& combined : combined_) {
    const Term& term = terms_[combined.term];
    for (const int operand : term.inputs()) std::ranges::copy(fields_of(values[operand]), std::back_inserter(all));
  }
  return block::splat(all, lanes_at(site, Stage::element));
}

Partials Body::masked(const Partials& leaves, const Site& site) {
  if (leaves.empty() || !site.guard.exists()) return leaves;
  const int lanes = leaves[0].lanes();
  const Value exists = site.guard.dtype() == bool_
                           ? site.guard
                           : builder_.lane_numbers({int32, lanes}) < convert(max(min(site.guard, lanes), 0), int32);
  return math::choose(exists, leaves, identity(lanes));
}

Partials Body::run(const Site& site) {
  TermValues values;
  load(values, site);
  return masked(leaves(values, site), site);
}

Partials Body::identity(int lanes) {
  Partials partials;
  for (const Combined& combined : combined_) {
    const Term& term = terms_[combined.term];
    for (const int operand : term.inputs()) {
      const DType dtype = part_dtype(terms_[operand].dtype);
      for (int part = is_complex(terms_[operand].dtype) ? 2 : 1; part > 0; --part)
        partials.push_back(
            builder_.constant_bits({dtype, lanes}, term.reduction->identity(dtype, length(partials) - combined.first)));
    }
  }
  return partials;
}

block::Combine Body::combiner() const {
  return [this](const Partials& left, const Partials& right) {
    Partials partials;
    for (const Combined& combined : combined_) {
      std::ranges::copy(terms_[combined.term].reduction->combine(combined.part_of(left), combined.part_of(right)),
                        std::back_inserter(partials));
    }
    return partials;
  };
}

block::OrderSensitivity Body::order() const {
  block::OrderSensitivity order{.shows = false};
  for (const Combined& combined : combined_) {
    order.shows = order.shows || order_shows(terms_[combined.term]);
    order.commutes = order.commutes && terms_[combined.term].reduction->commutes;
  }
  return order;
}

void Body::finish(const Partials& partials, Site site, Value segment, Value stores) {
  // A port of segment partials keeps their stride in the last axis, where every other result port has 0.
  site.at.resize(schedule_.rank, index(0));
  site.at.back() = segment;
  TermValues values = known_;
  for (const Combined& combined : combined_)
    values[combined.term] = terms_[combined.term].reduction->project(combined.part_of(partials));
  for (int id = 0; id < length(terms_); ++id) {
    const Term& term = terms_[id];
    if (term.stage == Stage::element || passes_[id] != pass_) continue;
    if (term.kind == Term::Kind::partial) {
      // Only a first field is ever complex.
      const Partials fields = std::ranges::find(combined_, term.operands[0], &Combined::term)->part_of(partials);
      const Value field = fields[length(fields) - terms_[term.operands[0]].arity() + term.slot];
      values[id] = is_complex(term.dtype) ? Number{fields[0], field} : Number{field};
    }
    evaluate(values, id, term.kind == Term::Kind::store && stores.exists() ? Site{site.at, stores} : site);
  }
  if (pass_ + 1 < pass_count()) known_ = std::move(values);
}

Value Body::finish_up_to(int id, const Partials& partials, Site site) {
  site.at.resize(schedule_.rank, index(0));
  TermValues values = known_;
  values[combined_[0].term] = terms_[combined_[0].term].reduction->project(partials);
  for (int earlier = combined_[0].term + 1; earlier <= id; ++earlier) {
    if (terms_[earlier].kind != Term::Kind::store) evaluate(values, earlier, site);
  }
  return values[id].real;
}

void Body::prefetch_up_to(int id, Site site) {
  site.at.resize(schedule_.rank, index(0));
  for (const Term& term : std::span(terms_).first(id)) {
    if (term.kind != Term::Kind::load || term.stage == Stage::element) continue;
    builder_.prefetch(port(term).memory,
                      address(term, site, axis_of(term.stage), schedule_.access[term.slot].step).index);
  }
}

void Body::finish_from(int id, std::span<const Value> values, std::vector<Site> sites) {
  std::vector<TermValues> all(sites.size(), known_);
  for (const bool only_loads : {true, false}) {
    for (int i = 0; i < length(sites); ++i) {
      sites[i].at.resize(schedule_.rank, index(0));
      all[i][id] = {values[i]};
      for (int later = combined_[0].term + 1; later < length(terms_); ++later) {
        if (!only_loads || terms_[later].kind == Term::Kind::load) evaluate(all[i], later, sites[i]);
      }
    }
  }
}

void Body::finish_scan(TermValues& values, const Partials& prefixes, const Site& site) {
  values[combined_[0].term] = terms_[combined_[0].term].reduction->project(prefixes);
  leaves(values, site);
}

bool Body::has_carries() const { return terms_.back().kind == Term::Kind::carry; }

void Body::for_each_carry(Site site, Value segment, const std::function<void(const Partials&)>& visit) {
  site.at.resize(schedule_.rank);
  const ir::Variable before(segment);
  builder_.while_loop([&] { return before.get() != 0; },
                      [&] {
                        site.at.back() = before.get() - 1;
                        Partials subtree;
                        for (const Term& term : terms_) {
                          if (term.kind == Term::Kind::carry)
                            std::ranges::copy(fields_of(read(term, site)), std::back_inserter(subtree));
                        }
                        visit(block::splat(subtree, schedule_.result_lanes));
                        before.set(before.get() & site.at.back());
                      });
}

}  // namespace isobit::fusion
