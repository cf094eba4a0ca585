// The first k of a stable sort lie in the k blocks whose own first elements come first. So one pass finds the least
// code of each block, those are ranked in the same way, and only the elements of the chosen blocks are sorted.

#include "ops/sort/selecting.h"

#include <cmath>

#include "bridge/arrays.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/sorting.h"
#include "math/indices.h"
#include "ops/arguments.h"
#include "ops/sort/kernels.h"

namespace isobit::ops {
namespace {

template <bool descending>
Value code_of_key(Value key) {
  return math::sort_code(ir::bits(key), key.dtype(), descending);
}

Array sort_codes(const Array& keys, bool descending) {
  static const math::ElementwiseOp up{"sort_code", {}, math::Domain::all, code_of_key<false>, {}, 6};
  static const math::ElementwiseOp down{"sort_code", {}, math::Domain::all, code_of_key<true>, {}, 6};
  const Array numbers = keys.dtype() == bool_ ? astype(keys, uint8) : keys;
  return Array(graph::apply(descending ? down : up, {numbers.impl()}, bits_dtype(numbers.dtype())));
}

Array first_columns(const Array& x, int64_t count) { return x[{Ellipsis{}, Slice{.stop = count}}]; }

/// Gives the last axis of `x` other sizes.
Shape with_row(const Array& x, const Shape& row) {
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.insert(shape.end(), row.begin(), row.end());
  return shape;
}

bool is_on_gpu(const Array& x) { return x.device().impl().target().is_gpu(); }

/// Gives more than `k` int64 columns for each row, of which the first `k` are those that a sort puts first.
Array rank_columns(const Array& rows, int64_t k, bool descending) {
  if (!is_worth_selecting(rows, rows.ndim() - 1, k)) return argsort(rows, {.descending = descending});
  const int64_t size = rows.dim(-1);
  // Blocks of about √(size / k) leave as many blocks to rank as elements to sort.
  const int64_t block = ceil_pow2(static_cast<int64_t>(std::sqrt(size / k)));
  const int64_t whole_blocks = size / block;
  const Array blocks = reshape(first_columns(rows, whole_blocks * block), with_row(rows, {whole_blocks, block}));
  const Array ranked = rank_columns(min(sort_codes(blocks, descending), -1), k, false);

  // What is left after the whole blocks is always a candidate.
  const bool is_ragged = size % block != 0;
  const int64_t count = k + (is_ragged ? 1 : 0);
  const Placement counting{int64, rows.device()};
  Array chosen = first_columns(ranked, count);
  if (is_ragged) chosen = where(arange(count, counting) < k, chosen, whole_blocks);

  // Ties go to the lower column, so the blocks are put in order.
  chosen = astype(sort(astype(chosen, whole_blocks < 1 << 16 ? uint16 : uint64)), int64);
  const Array columns = expand_dims(chosen, {-1}) * block + arange(block, counting);
  const Array in_a_row = reshape(columns, with_row(rows, {count * block}));
  Array codes =
      sort_codes(bridge::take_in_range(rows, is_ragged ? minimum(in_a_row, size - 1) : in_a_row, -1), descending);
  if (is_ragged) codes = where(in_a_row < size, codes, low_bits(bit_width(codes.dtype())));
  return bridge::take_in_range(in_a_row, first_columns(argsort(codes), k + 1), -1);
}

}  // namespace

bool is_worth_selecting(const Array& x, int axis, int64_t k) {
  const int64_t size = x.shape()[axis];
  if (k == 0 || x.size() == 0 || x.ndim() == max_rank) return false;
  if (is_on_gpu(x)) return size > 512 && k <= size / (k <= SelectFirst::most ? 4 : 16);
  // Selecting takes three short sorts, each of which has a fixed cost for every row.
  return size > 256 && x.size() >= 4096 && k <= size / 32;
}

Topk select_first(const Array& rows, int64_t k, bool descending) {
  if (is_on_gpu(rows) && k <= SelectFirst::most) {
    const Shape shape = with_row(rows, {k});
    const std::vector<graph::Ref> first =
        graph::record({"topk", {{shape, rows.dtype()}, {shape, int64}}, SelectFirst{k, descending}},
                      {graph::packed(rows.impl())}, rows.device().impl());
    return {Array(first[0]), Array(first[1])};
  }
  const Array columns(graph::packed(first_columns(rank_columns(rows, k, descending), k).impl()));
  return {bridge::take_in_range(rows, columns, -1), columns};
}

}  // namespace isobit::ops
