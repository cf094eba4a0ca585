#include "fusion/cpu/rows.h"

#include "block/folds.h"

namespace isobit::fusion {
namespace {

/// Whether a second copy of the terms, without guards, pays for its compile time.
bool is_worth_a_copy(const Body& body) {
  constexpr int cheap = 16;
  return cost(body.terms()) <= cheap || body.pass_count() > 1;
}

/// Whether a trip through memory would cost as much as the terms do.
bool is_trivial(const Body& body) {
  constexpr int trivial = 8;
  return cost(body.terms()) <= trivial && body.pass_count() == 1;
}

/// Gives the leaves of the chunk that starts at a position, with the identity past the row's end.
using ChunkLeaves = std::function<std::vector<Partials>(Value first)>;

std::vector<Partials> vectors_in(Body& body, const block::Scratch& leaves, int count) {
  const int lanes = body.schedule().lanes;
  std::vector<Partials> vectors(count);
  for (int j = 0; j < count; ++j) vectors[j] = leaves.load(body.index(int64_t{j} * lanes), lanes);
  return vectors;
}

Partials fold_chunks(Body& body, Value start, Value end, int64_t longest, int vectors, const ChunkLeaves& leaves_from) {
  const int lanes = body.schedule().lanes;
  const int chunk = lanes * vectors;
  const block::Combine combine = body.combiner();
  const block::Combine merge = [&](const Partials& left, const Partials& right) {
    return block::fold_neighbours(combine, left, right);
  };
  const auto fold_chunk = [&](Value first) {
    const std::vector<Partials> leaves = leaves_from(first);
    if (!body.order().shows) return block::fold(combine, leaves);
    if (vectors < lanes) return block::fold(merge, leaves);
    std::vector<Partials> squares;
    for (auto square = leaves.begin(); square != leaves.end(); square += lanes) {
      squares.push_back(block::fold_each(combine, {square, square + lanes}));
    }
    return block::fold(merge, squares);
  };

  Partials subtrees;
  if (longest <= chunk) {
    subtrees = fold_chunk(start);
  } else if (!body.order().shows) {
    const block::FieldsVariable so_far(body.identity(lanes));
    body.builder().for_range(start, end, chunk,
                             [&](Value first) { so_far.set(combine(so_far.get(), fold_chunk(first))); });
    subtrees = so_far.get();
  } else {
    block::CarryStack stack(body.identity(lanes), lanes, longest / chunk, merge);
    const Value chunks = divide_up(end - start, chunk);
    body.builder().for_range(
        0, chunks, 1, [&](Value number) { stack.push(number, body.index(0), fold_chunk(start + number * chunk)); });
    subtrees = stack.total(chunks, body.index(0));
  }
  for (int count = lanes; count > 1; count /= 2) subtrees = merge(subtrees, subtrees);
  return block::per_field([](Value field) { return extract(field, 0); }, subtrees);
}

std::vector<Partials> collect_in_loops(Body& body, int count, Value present, Value whole,
                                       const VectorLeaves& leaves_of) {
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().lanes;
  const block::Scratch leaves(body.identity(1), count * lanes);
  const Value end = min(present, count);
  const Value start = whole.exists() ? min(whole, count) : body.index(0);
  if (whole.exists()) builder.for_range(0, start, 1, [&](Value j) { leaves.store(j * lanes, leaves_of(j, false)); });
  builder.for_range(start, end, 1, [&](Value j) { leaves.store(j * lanes, leaves_of(j, true)); });
  builder.for_range(end, body.index(count), 1, [&](Value j) { leaves.store(j * lanes, body.identity(lanes)); });
  return vectors_in(body, leaves, count);
}

/// Stores the leaves of `size` elements from `at`, and the identity in the rest of the last vector.
void lay_run(Body& body, const std::vector<Value>& at, Value size, const block::Scratch& leaves, Value place) {
  const int lanes = body.schedule().lanes;
  const auto lay = [&](Value along, Value guard) {
    Site site{at, guard};
    site.at.back() = at.back() + along;
    leaves.store(place + along, body.run(site));
  };
  Value whole = body.index(0);
  if (is_worth_a_copy(body)) {
    whole = size & -lanes;
    body.builder().for_range(0, whole, lanes, [&](Value along) { lay(along, {}); });
  }
  body.builder().for_range(whole, size, lanes, [&](Value along) { lay(along, size - along); });
}

}  // namespace

std::vector<Partials> collect(Body& body, int count, Value present, Value whole, const VectorLeaves& leaves_of) {
  if (!is_trivial(body))
    return collect_in_loops(body, count, present, is_worth_a_copy(body) ? whole : Value(), leaves_of);
  std::vector<block::FieldsVariable> held;
  held.reserve(count);
  for (int j = 0; j < count; ++j) held.emplace_back(body.identity(body.schedule().lanes));
  body.builder().if_then(
      whole >= count,
      [&] {
        for (int j = 0; j < count; ++j) held[j].set(leaves_of(body.index(j), false));
      },
      [&] {
        const std::vector<Partials> leaves = collect_in_loops(body, count, present, whole, leaves_of);
        for (int j = 0; j < count; ++j) held[j].set(leaves[j]);
      });
  std::vector<Partials> vectors(count);
  std::ranges::transform(held, vectors.begin(), &block::FieldsVariable::get);
  return vectors;
}

Partials fold_row(Body& body, Value start, Value end, int64_t longest, int vectors, const RowLeaves& leaves_at) {
  const int lanes = body.schedule().lanes;
  return fold_chunks(body, start, end, longest, vectors, [&](Value first) {
    const Value left = end - first;
    return collect(body, vectors, divide_up(left, lanes), divide(left, lanes).first, [&](Value j, bool is_guarded) {
      return leaves_at(first + j * lanes, is_guarded ? left - j * lanes : Value());
    });
  });
}

Partials fold_runs(Body& body, const std::vector<Value>& kept, Value start, Value end, int64_t longest, int vectors) {
  ir::Builder& builder = body.builder();
  const Schedule& schedule = body.schedule();
  const int chunk = schedule.lanes * vectors;
  return fold_chunks(body, start, end, longest, vectors, [&](Value first) {
    // The runs are laid end to end. Each overwrites the missing lanes of the one before.
    const block::Scratch leaves(body.identity(1), chunk + schedule.lanes);
    const Value count = min(end - first, chunk);
    const ir::Variable filled(body.index(0));
    builder.while_loop([&] { return filled.get() < count; },
                       [&] {
                         const Value place = filled.get();
                         const std::vector<Value> at = body.unravel(kept, first + place, schedule.rank);
                         body.up_to_seam({at}, [&](Value room) {
                           const Value size = min(min(body.size(schedule.axis) - at.back(), count - place), room);
                           lay_run(body, at, size, leaves, place);
                           filled.set(place + size);
                         });
                       });
    builder.for_range(count, body.index(chunk), schedule.lanes,
                      [&](Value place) { leaves.store(place, body.identity(schedule.lanes)); });
    return vectors_in(body, leaves, vectors);
  });
}

}  // namespace isobit::fusion
