#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/integers.h"

namespace isobit::layout {

/// A vector over GF(2), with a bit for each component. If sizes are powers of two, a row-major position is one.
using Vector = std::uint32_t;
using Vectors = std::vector<Vector>;

/// The XOR of the vectors whose bits are set in `picks`.
inline Vector combination(const Vectors& vectors, uint64_t picks) {
  Vector sum = 0;
  for (int bit = 0; bit < length(vectors); ++bit) sum ^= (picks >> bit & 1) != 0 ? vectors[bit] : 0;
  return sum;
}

/// The bits that any of the vectors has.
inline Vector support(const Vectors& vectors) {
  Vector bits = 0;
  for (const Vector vector : vectors) bits |= vector;
  return bits;
}

inline Vectors joined(Vectors first, const Vectors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The linear span of up to 64 vectors, kept in echelon form.
class Span {
 public:
  explicit Span(const Vectors& vectors = {}) {
    for (const Vector vector : vectors) add(vector);
  }

  /// Returns whether the span grew.
  bool add(Vector vector) {
    const Row rest = reduce({vector, uint64_t{1} << count_++});
    if (rest.vector != 0) rows_.push_back(rest);
    return rest.vector != 0;
  }

  int rank() const { return length(rows_); }

  /// Finds the picks whose `combination` is `vector`. They leave out each vector that depends on earlier ones.
  std::optional<uint64_t> solve(Vector vector) const {
    const Row rest = reduce({vector, 0});
    return rest.vector == 0 ? std::optional(rest.picks) : std::nullopt;
  }

 private:
  struct Row {
    Vector vector;
    uint64_t picks;
  };

  Row reduce(Row row) const {
    for (const Row& pivot : rows_) {
      if ((row.vector ^ pivot.vector) < row.vector) row = {row.vector ^ pivot.vector, row.picks ^ pivot.picks};
    }
    return row;
  }

  std::vector<Row> rows_;
  int count_ = 0;
};

/// Keeps the vectors that are linearly independent of the earlier ones.
inline Vectors independent(const Vectors& vectors) {
  Vectors kept;
  Span span;
  for (const Vector vector : vectors) {
    if (!span.solve(vector) && span.add(vector)) kept.push_back(vector);
  }
  return kept;
}

}  // namespace isobit::layout
