#include "fusion/matmul/matmul.h"

namespace isobit::fusion {
namespace {

/// The first 16-bit term that every later use of the matmul goes through, if it is cheap to get to. Otherwise the
/// matmul.
int staged_term(const Terms& terms) {
  constexpr int matmul = 2;
  // Up to there, the code is repeated for each accumulator.
  constexpr int most_cost = 8;
  SmallVector<bool> follows(terms.size(), false);
  follows[matmul] = true;
  const auto uses_one_before = [&](const Term& term, int id) {
    return std::ranges::any_of(term.inputs(), [&](int input) { return input < id && follows[input]; });
  };
  int cost = 0;
  for (int id = matmul + 1; id < length(terms); ++id) {
    follows[id] = uses_one_before(terms[id], id);
    if (cost > most_cost || (follows[id] && terms[id].kind != Term::Kind::apply)) break;
    const auto bypasses = [&](const Term& later) { return uses_one_before(later, id); };
    if (follows[id] && is_half(terms[id].dtype) && std::none_of(terms.begin() + id + 1, terms.end(), bypasses))
      return id;
    cost += terms[id].cost();
  }
  return matmul;
}

}  // namespace

std::optional<Problem> split_off_epilogue(Problem& problem, runtime::Plan& plan) {
  // A few warps run an epilogue, beside the products of the next tile. Each of its instructions takes them as long as
  // this many steps along k take the tensor cores, after the time of a launch of its own is taken off.
  constexpr int depth_per_instruction = 36;
  constexpr int least_cost = 32;
  const int staged = staged_term(problem.terms);
  const int count = length(problem.terms);
  int cost = 0;
  for (const Term& term : std::span(problem.terms).subspan(staged + 1)) cost += term.cost();
  if (cost < least_cost || cost * depth_per_instruction <= problem.shape.back() ||
      problem.kept_size() < plan.target.to_fill(16384))
    return std::nullopt;

  // The rest reads the staged values where they are stored anyway, or else from a temporary.
  const auto stores_them = [&](const Term& term) {
    return term.kind == Term::Kind::store && term.operands[0] == staged;
  };
  const auto kept = static_cast<int>(std::ranges::find_if(problem.terms, stores_them) - problem.terms.begin());
  const DType dtype = problem.terms[staged].dtype;
  const Shape shape(problem.shape.begin(), problem.shape.end() - 1);
  if (kept == count) {
    const runtime::Tensor between = plan.temporary(shape, dtype);
    Port port{between.slot, 0, between.view.strides};
    port.strides.push_back(0);
    problem.add({.kind = Term::Kind::store, .dtype = dtype, .stage = Stage::result, .operands = {staged, -1, -1}},
                port);
  }
  Problem rest = problem;
  rest.terms[staged] = {.kind = Term::Kind::load, .dtype = dtype, .slot = problem.terms[kept].slot};
  rest.keep_stores([&](int id) { return id != kept; });
  rest.shape = shape;
  for (Port& port : rest.ports) port.strides.pop_back();
  for (Term& term : rest.terms) term.stage = Stage::element;
  problem.keep_stores([&](int id) { return id == kept; });
  return rest;
}

int StagedEpilogue::bytes(const Terms& terms, int tile_rows, int tile_columns) {
  return tile_rows * (tile_columns + padding) * itemsize(terms[staged_term(terms)].dtype);
}

// Neighbouring threads should store neighbouring bytes, so a vector is no wider than the stores can be.
int StagedEpilogue::result_lanes(const Problem& problem) {
  const int axis = problem.kept_rank - 1;
  int lanes = 16 / itemsize(problem.terms[staged_term(problem.terms)].dtype);
  const auto is_misaligned = [&](const Term& term) {
    return term.kind == Term::Kind::store && !is_aligned(problem.ports[term.slot], axis, lanes);
  };
  while (lanes > 1 && std::ranges::any_of(problem.terms, is_misaligned)) lanes /= 2;
  return lanes;
}

StagedEpilogue::StagedEpilogue(Body& body, int memory, int tile_rows, int tile_columns)
    : body_(body),
      memory_(memory),
      tile_rows_(tile_rows),
      tile_columns_(tile_columns),
      term_(staged_term(body.terms())) {
  body.builder().grow(memory, bytes(body.terms(), tile_rows, tile_columns) / 2);
}

ir::Address StagedEpilogue::address(Value row, Value column, Value guard) const {
  return {memory_, place(row, column), {}, guard, {.aligned = true}};
}

void StagedEpilogue::prefetch(const MatmulTile& tile) const {
  constexpr int per_thread = 8;
  const auto [row, column] = divide(tile.member * per_thread, ceil_pow2(tile_columns_));
  body_.prefetch_up_to(term_, tile.site(row, column));
}

void StagedEpilogue::stage(const MatmulTile& tile, const block::Placement& placement,
                           const block::Fields& accumulators) const {
  const block::Group group(tile.builder, 1);
  const std::vector<Value> rows = group.indices(placement, 0, tile.rows.dtype());
  const std::vector<Value> columns = group.indices(placement, 1, tile.rows.dtype());
  const int lanes = std::min(body_.schedule().result_lanes, 2);
  const auto stage_all = [&](bool is_guarded) {
    for (int first = 0; first < length(accumulators); first += 2) {
      const Value exists = tile_rows_ < placement.shape[0] ? rows[first] < tile_rows_ : Value();
      block::Fields pair;
      for (int i = first; i < first + 2; i += lanes) {
        const Site own = tile.site(rows[i], columns[i]);
        pair.push_back(body_.finish_up_to(term_, {pack(std::span(accumulators).subspan(i, lanes))},
                                          {own.at, is_guarded ? own.guard : exists, lanes}));
      }
      // The constant part is added in 64 bits, where compilers fold it into the access.
      const block::Vector step = layout::combination(placement.registers, first);
      ir::Address to = address(rows[0], columns[0], exists);
      to.index = convert(to.index, int64) + place(step / placement.shape[1], step % placement.shape[1]);
      tile.builder.store(to, pack(pair));
    }
  };
  // Guards would double the work of the loads, and a whole tile needs none.
  if (std::none_of(body_.terms().begin() + 2, body_.terms().begin() + term_, std::mem_fn(&Term::touches_memory)))
    return stage_all(true);
  tile.builder.if_then((tile.rows == tile_rows_) & (tile.columns == tile_columns_), [&] { stage_all(false); },
                       [&] { stage_all(true); });
}

void StagedEpilogue::finish(const MatmulTile& tile, Value member, int threads) const {
  const int lanes = body_.schedule().result_lanes;
  const int unroll = cost(body_.terms()) > 100 ? 1 : lanes > 2 ? 4 : 8;
  const ir::Type type{body_.terms()[term_].dtype, lanes};
  const Value first = convert(member, tile.rows.dtype()) * lanes;
  tile.builder.for_range(first, tile.rows * tile_columns_, unroll * threads * lanes, [&](Value element) {
    std::vector<Value> values;
    std::vector<Site> sites;
    for (int i = 0; i < unroll; ++i) {
      const auto [row, column] = divide(element + i * threads * lanes, tile_columns_);
      values.push_back(tile.builder.load_as(type, address(row, column, row < tile.rows)));
      sites.push_back(tile.site(row, column));
    }
    body_.finish_from(term_, values, std::move(sites));
  });
}

}  // namespace isobit::fusion
