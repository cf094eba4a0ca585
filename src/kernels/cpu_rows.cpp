#include "kernels/cpu_rows.h"

#include "tile/folds.h"

namespace isobit::kernels {

std::vector<Totals> collect(Body& body, int count, Value present, Value is_whole, const VectorLeaves& leaves_of) {
  constexpr int cheap = 16;
  ir::Builder& builder = body.builder();
  const int lanes = body.schedule().lanes;
  const tile::Scratch leaves(body.identity(1), count * lanes);
  const auto guarded = [&] {
    const Value end = min(present, count);
    builder.for_range(0, end, 1, [&](Value j) { leaves.store(j * lanes, leaves_of(j, true)); });
    builder.for_range(end, body.index(count), 1, [&](Value j) { leaves.store(j * lanes, body.identity(lanes)); });
  };
  const auto unguarded = [&] {
    builder.for_range(0, body.index(count), 1, [&](Value j) { leaves.store(j * lanes, leaves_of(j, false)); });
  };
  if (cost(body.program()) <= cheap || body.pass_count() > 1) {
    builder.if_then(is_whole, unguarded, guarded);
  } else {
    guarded();
  }
  std::vector<Totals> result(count);
  for (int j = 0; j < count; ++j) result[j] = leaves.load(body.index(int64_t{j} * lanes), lanes);
  return result;
}

Totals fold_row(Body& body, Value start, Value end, int64_t longest, const RowLeaves& leaves_at) {
  const int lanes = body.schedule().lanes;
  const int vectors = body.schedule().unroll;
  const int chunk = lanes * vectors;
  const tile::Combine combine = body.combiner();
  const tile::Combine merge = [&](const Totals& left, const Totals& right) {
    return tile::fold_neighbours(combine, left, right);
  };
  const auto fold_chunk = [&](Value first) {
    const Value left = end - first;
    const auto leaves = collect(body, vectors, divide_up(left, lanes), left >= chunk, [&](Value j, bool is_guarded) {
      return leaves_at(first + j * lanes, is_guarded ? left - j * lanes : Value());
    });
    if (!body.order().shows) return tile::fold(combine, leaves);
    if (vectors < lanes) return tile::fold(merge, leaves);
    std::vector<Totals> squares;
    for (auto square = leaves.begin(); square != leaves.end(); square += lanes) {
      squares.push_back(tile::fold_each(combine, {square, square + lanes}));
    }
    return tile::fold(merge, squares);
  };

  Totals subtrees;
  if (longest <= chunk) {
    subtrees = fold_chunk(start);
  } else if (!body.order().shows) {
    const tile::FieldsVariable so_far(body.identity(lanes));
    body.builder().for_range(start, end, chunk,
                             [&](Value first) { so_far.set(combine(so_far.get(), fold_chunk(first))); });
    subtrees = so_far.get();
  } else {
    tile::CarryStack stack(body.identity(lanes), lanes, longest / chunk, merge);
    const Value chunks = divide_up(end - start, chunk);
    body.builder().for_range(
        0, chunks, 1, [&](Value number) { stack.push(number, body.index(0), fold_chunk(start + number * chunk)); });
    subtrees = stack.total(chunks, body.index(0));
  }
  for (int count = lanes; count > 1; count /= 2) subtrees = merge(subtrees, subtrees);
  return tile::per_field([](Value field) { return extract(field, 0); }, subtrees);
}

}  // namespace isobit::kernels
