#include "block/folds.h"

#include <algorithm>
#include <utility>

namespace isobit::block {
namespace {

/// Cuts `a` and `b` into spans, and those into units. Each span of the result holds the even or odd units of that
/// span of `a`, then those of `b`.
struct Unzip {
  int unit;
  int span;

  Value operator()(Value a, Value b, int parity) const {
    std::vector<int> picks(a.lanes());
    for (int lane = 0; lane < a.lanes(); ++lane) {
      const int within = lane % span;
      const int source = (2 * (within / unit) + parity) * unit + within % unit;
      picks[lane] = lane - within + source % span + (source < span ? 0 : a.lanes());
    }
    return shuffle(a, b, std::move(picks));
  }
};

/// The unzip that pairs lanes 2^level apart. Vector units shuffle cheaply inside 16 bytes, or in whole 16 bytes.
Unzip unzip_at(int level, ir::Type type) {
  const int near = std::min(type.lanes, 16 / itemsize(type.dtype));
  return (1 << level) < near ? Unzip{1, near} : Unzip{near, type.lanes};
}

Fields fold_unzipped(const Combine& combine, const Fields& left, const Fields& right, Unzip unzip) {
  const auto half = [&](int parity) {
    return per_field([&](Value a, Value b) { return unzip(a, b, parity); }, left, right);
  };
  const Fields even = half(0);
  return combine(even, half(1));
}

std::vector<Value> transpose_from(int level, const std::vector<Value>& vectors) {
  if (vectors.size() == 1) return vectors;
  const Unzip unzip = unzip_at(level, vectors[0].type());
  std::vector<Value> columns(vectors.size());
  for (const int parity : {0, 1}) {
    const auto half =
        transpose_from(level + 1, pair_up(vectors, [&](Value a, Value b) { return unzip(a, b, parity); }));
    for (int i = 0; i < length(half); ++i) columns[2 * i + parity] = half[i];
  }
  return columns;
}

}  // namespace

std::vector<Fields> lanes_of(const Fields& vector) {
  std::vector<Fields> lanes(vector[0].lanes());
  for (int lane = 0; lane < length(lanes); ++lane) {
    lanes[lane] = per_field([&](Value field) { return extract(field, lane); }, vector);
  }
  return lanes;
}

Fields vector_of(std::span<const Fields> lanes) {
  Fields vector;
  for (int field = 0; field < length(lanes[0]); ++field) {
    std::vector<Value> scalars;
    for (const Fields& lane : lanes) scalars.push_back(lane[field]);
    vector.push_back(pack(scalars));
  }
  return vector;
}

Fields fold(const Combine& combine, std::vector<Fields> leaves) {
  while (leaves.size() > 1) leaves = pair_up(leaves, combine);
  return leaves[0];
}

Fields fold_neighbours(const Combine& combine, const Fields& left, const Fields& right) {
  const int lanes = left[0].lanes();
  const int near = unzip_at(0, left[0].type()).span;
  if (lanes != 2 * near || near == 1) return fold_unzipped(combine, left, right, Unzip{1, lanes});
  // Between the halves of 32 bytes, one shuffle of the results costs far less than two of the operands.
  const int size = lanes / 4;
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    const int quarter = lane / size;
    picks[lane] = (quarter / 2 + quarter % 2 * 2) * size + lane % size;
  }
  return per_field([&](Value field) { return shuffle(field, field, picks); },
                   fold_unzipped(combine, left, right, Unzip{1, near}));
}

Fields fold_each(const Combine& combine, std::vector<Fields> vectors) {
  for (int level = 0; vectors.size() > 1; ++level) {
    vectors = pair_up(vectors, [&](const Fields& left, const Fields& right) {
      // The fields of an element must stay in one lane, whatever their sizes.
      return fold_unzipped(combine, left, right, unzip_at(level, left[0].type()));
    });
  }
  return vectors[0];
}

std::vector<Value> transpose(const std::vector<Value>& vectors) { return transpose_from(0, vectors); }

}  // namespace isobit::block
