#include "kernels/body.h"

#include <utility>

#include "math/cast.h"
#include "tile/interleaved.h"

namespace isobit::kernels {
namespace {

using tile::stored_dtype;

}  // namespace

std::vector<uint64_t> launch_words(const Problem& problem, const SmallVector<int64_t>& parameters) {
  std::vector<uint64_t> words;
  words.reserve((problem.ports.size() + 1) * (problem.shape.size() + 1) + problem.scalars.size() + parameters.size());
  const auto append = [&](const auto& more) { words.insert(words.end(), more.begin(), more.end()); };
  append(problem.shape);
  for (const Term& term : problem.program) {
    if (term.kind == Term::Kind::scalar) words.push_back(problem.scalars[term.slot]);
    if (!term.has_port()) continue;
    words.push_back(problem.ports[term.slot].offset);
    append(problem.ports[term.slot].strides);
  }
  append(parameters);
  return words;
}

Body::Body(const Program& program, const Schedule& schedule)
    : program_(program),
      schedule_(schedule),
      builder_({name(program), schedule.group_size}),
      ports_(schedule.access.size()),
      scalars_(program.size()) {
  const auto next_word = [&](DType dtype) { return builder_.argument(first_parameter_++, dtype); };
  const auto next_per_axis = [&] {
    std::vector<Value> values(schedule.rank);
    for (Value& value : values) value = next_word(schedule.index_dtype);
    return values;
  };
  sizes_ = next_per_axis();
  for (int id = 0; id < length(program); ++id) {
    const Term& term = program[id];
    if (term.kind == Term::Kind::reduce) fields_.push_back({id, &Number::real});
    if (term.kind == Term::Kind::reduce && is_complex(term.dtype)) fields_.push_back({id, &Number::imag});
    if (term.kind == Term::Kind::scalar) scalars_[id] = {next_word(term.dtype)};
    if (!term.has_port()) continue;
    PortWords& port = ports_[term.slot];
    if (term.touches_memory())
      port.memory = builder_.declare({ir::Memory::Space::global, part_dtype(stored_dtype(term.dtype))});
    port.offset = next_word(schedule.index_dtype);
    port.strides = next_per_axis();
  }
}

Value Body::size(int first, int last) {
  Value product = index(1);
  for (int axis = first; axis < last; ++axis) product = product * sizes_[axis];
  return product;
}

Value Body::guard(Value row_exists, Value remaining) const {
  return schedule_.ragged ? select(row_exists, remaining, 0) : row_exists & (remaining > 0);
}

ir::Address Body::address(const Term& term, const Site& site, int axis, Step step) const {
  const PortWords& port = ports_[term.slot];
  Value position = port.offset;
  for (int other = 0; other < schedule_.rank; ++other) {
    if (other != axis || step == Step::strided) position = position + site.at[other] * port.strides[other];
  }
  if (step == Step::unit) position = position + site.at[axis];
  return {
      .memory = port.memory,
      .index = position,
      .stride = step == Step::strided && lanes_at(site, term.stage) > 1 ? port.strides[axis] : Value(),
      .guard = site.guard,
      .hints = {.aligned = schedule_.access[term.slot].aligned,
                .streaming = schedule_.streaming && term.kind == Term::Kind::store && term.stage == Stage::element}};
}

Number Body::read(const Term& term, const Site& site) {
  const Step step = schedule_.access[term.slot].step;
  const int lanes = step == Step::none ? 1 : lanes_at(site, term.stage);
  const ir::Address from = address(term, site, axis_of(term.stage), step);
  if (term.kind == Term::Kind::load) {
    if (schedule_.streaming && !schedule_.tiled && step == Step::unit && term.stage == Stage::element)
      tile::prefetch_next_page(builder_, from, term.dtype, lanes);
    return is_complex(term.dtype) ? tile::load_interleaved(builder_, from, lanes) : Number{builder_.load(from, lanes)};
  }
  const Value along = lanes > 1 ? builder_.lane_numbers({int64, lanes}) : builder_.constant({int64}, 0);
  const Value first = convert(from.index, int64);
  // Showing the compiler that only the low bits differ lets lanes share a block of random numbers.
  if (from.hints.aligned) return {(first & -lanes) | along};
  return {first + (from.stride.exists() ? along * convert(from.stride, int64) : along)};
}

void Body::write(const Term& term, const Site& site, const Number& value) {
  const ir::Address to = address(term, site, axis_of(term.stage), schedule_.access[term.slot].step);
  const Number stored = math::cast(splat(value, lanes_at(site, term.stage)), stored_dtype(term.dtype));
  if (stored.is_complex()) return tile::store_interleaved(builder_, to, stored);
  builder_.store(to, stored.real);
}

TermValues Body::load(const Site& site) {
  TermValues values = scalars_;
  for (int id = 0; id < length(program_); ++id) {
    const Term& term = program_[id];
    if (term.kind == Term::Kind::load && term.stage == Stage::element &&
        schedule_.access[term.slot].step != Step::across) {
      values[id] = read(term, site);
    }
  }
  return values;
}

Value Body::load_along(const Term& term, const Site& site) {
  return builder_.load(address(term, site, schedule_.axis - 1, Step::unit), schedule_.lanes);
}

void Body::evaluate(TermValues& values, const Site& site, Stage stage) {
  for (int id = 0; id < length(program_); ++id) {
    const Term& term = program_[id];
    if (term.stage != stage) continue;
    if (term.kind == Term::Kind::load || term.kind == Term::Kind::position) {
      values[id] = math::cast(values[id].real.exists() ? values[id] : read(term, site), term.dtype);
    } else if (term.kind == Term::Kind::apply) {
      std::vector<Number> operands(term.op->arity());
      for (int i = 0; i < length(operands); ++i) operands[i] = values[term.operands[i]];
      values[id] = math::apply(*term.op, operands, term.dtype);
    } else if (term.kind == Term::Kind::store) {
      write(term, site, values[term.operands[0]]);
    }
  }
}

Totals Body::compute(TermValues values, const Site& site) {
  evaluate(values, site, Stage::element);
  const int lanes = lanes_at(site, Stage::element);
  Totals leaves = identity(lanes);
  Value exists = site.guard;
  if (!leaves.empty() && exists.exists() && exists.dtype() != bool_) {
    exists = builder_.lane_numbers({int32, lanes}) < convert(max(min(site.guard, lanes), 0), int32);
  }
  for (int field = 0; field < length(leaves); ++field) {
    const auto [term, part] = fields_[field];
    const Value leaf = splat(values[program_[term].operands[0]].*part, lanes);
    leaves[field] = exists.exists() ? select(exists, leaf, leaves[field]) : leaf;
  }
  return leaves;
}

Totals Body::identity(int lanes) {
  Totals totals;
  for (const Field& field : fields_) {
    const Term& term = program_[field.term];
    const DType dtype = part_dtype(term.dtype);
    totals.push_back(builder_.constant_bits({dtype, lanes}, term.reduction->identity_bits(dtype)));
  }
  return totals;
}

tile::Combine Body::combiner() const {
  return [this](const Totals& left, const Totals& right) {
    Totals totals(left.size());
    for (int field = 0; field < length(totals); ++field) {
      totals[field] = program_[fields_[field].term].reduction->combine(left[field], right[field]);
    }
    return totals;
  };
}

void Body::finish(const Totals& totals, Site site, Value segment) {
  // A port of segment totals keeps their stride in the last axis, where every other result port has 0.
  site.at.resize(schedule_.rank, index(0));
  site.at.back() = segment;
  TermValues values = scalars_;
  const Totals finished = combiner()(totals, identity(schedule_.result_lanes));
  for (int field = 0; field < length(finished); ++field)
    values[fields_[field].term].*fields_[field].part = finished[field];
  evaluate(values, site, Stage::result);
}

}  // namespace isobit::kernels
