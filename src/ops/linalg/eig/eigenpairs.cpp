#include "ops/linalg/eig/team.h"

namespace isobit::ops::orthogonal {
namespace {

/// Makes a block of two rows triangular, by the rotation whose first column is its first eigenvector. With a `size` of
/// 0, it changes nothing.
void rotate_block(const EigTeam& team, const Planes& schur, Value k, const std::array<Number, 2>& vector, Value size) {
  const Value scale = unit_scale(max(largest_part(vector[0]), largest_part(vector[1])));
  const Value norm = sqrt(add_square(vector[1] * scale, add_square(vector[0] * scale, scale.like(0))));
  const Number cosine = vector[0] * scale / norm;
  const Number sine = vector[1] * scale / norm;
  team.for_each(k, size, 1, [&](Value column) {
    const Number upper = schur.load(k, column);
    const Number lower = schur.load(k + 1, column);
    schur.store(k, column, multiply_add(conjugate(cosine), upper, conjugate(sine) * lower));
    schur.store(k + 1, column, multiply_add(cosine, lower, -sine * upper));
  });
  meet(team.builder);
  team.for_each(team.index(0), 2 * size, 1, [&](Value row) {
    const Number left = schur.load(row, k);
    const Number right = schur.load(row, k + 1);
    schur.store(row, k, multiply_add(cosine, left, sine * right));
    schur.store(row, k + 1, multiply_add(conjugate(cosine), right, -conjugate(sine) * left));
  });
  meet(team.builder);
}

/// Each lane has one eigenvalue, and its eigenvector.
class EigenpairLanes {
 public:
  EigenpairLanes(const EigTeam& team, Value first, int lanes)
      : team_(team),
        builder_(team.builder),
        size_(team.size),
        first_(first),
        lanes_(lanes),
        end_(min(first + lanes, size_)),
        zeros_(zero_of(builder_, team.complex_dtype, lanes)),
        found_(builder_, team.memories.found, team.complex_dtype, team.matrix),
        schur_(builder_, team.memories.schur, team.complex_dtype, team.matrix),
        solutions_(builder_, team.memories.solutions, team.complex_dtype, team.matrix),
        numbers_(builder_.lane_numbers({int32, lanes}) + convert(first, int32)),
        value_(found_.load(team.index(0), first, size_ - first, lanes)),
        scale_(team.scale()),
        places_(select(is_nan(scale_), numbers_, rank())) {}

  void build() const {
    store(team_.memories.eigenvalues, team_.index(0), value_ / scale_);
    if (!team_.has_vectors) return;
    // The second of a conjugate pair repeats the work of the first.
    const Value is_second = is_complex(team_.dtype) ? builder_.constant({bool_, lanes_}, false) : value_.imag < 0;
    substitute(select(is_second, numbers_ - 1, numbers_), select_number(is_second, conjugate(value_), value_));
    normalize(transform_back(), is_second);
  }

 private:
  Value rank() const {
    const ir::Variable before(numbers_.like(0));
    builder_.for_range(0, size_, 1, [&](Value i) {
      const Number other = found_.load(team_.index(0), i);
      const Value wins_tie = (abs(other.imag) < abs(value_.imag)) |
                             ((abs(other.imag) == abs(value_.imag)) & (convert(i, int32) < numbers_));
      const Value is_before = (other.real < value_.real) | ((other.real == value_.real) & wins_tie);
      before.set(before.get() + select(is_before, 1, numbers_.like(0)));
    });
    return before.get();
  }

  /// Stores to the columns that the eigenvalues have in their order. No zero has a sign.
  void store(const StackArgument& result, Value row, const Number& x) const {
    const Number nan{zeros_.real.like(NAN), zeros_.real.like(NAN)};
    MatrixAccess(builder_, result, team_.complex_dtype, team_.matrix)
        .store(row, places_, select_number(is_nan(scale_), nan, x + zeros_), numbers_ < convert(size_, int32));
  }

  Number solution(Value row) const { return solutions_.load(row, first_, {}, lanes_); }

  /// The chain over a row of T or Z with the solution. Lanes differ in how many zeros end it, which must not show.
  Number row_times_solution(Value row, Value from) const {
    const NumberVariable sum(zeros_);
    builder_.for_range(from, end_, 1,
                       [&](Value l) { sum.set(multiply_add(schur_.load(row, l), solution(l), sum.get())); });
    return sum.get() + zeros_;
  }

  /// Solves T x = value · x upward from x[own] = 1. Equal eigenvalues count as a little apart.
  void substitute(Value own, const Number& value) const {
    const Value least_gap = max(largest_part(value) * team_.epsilon(), team_.tiny());
    builder_.for_range(0, end_, 1, [&](Value done) {
      const Value row = end_ - 1 - done;
      const Number gap = value - found_.load(team_.index(0), row);
      const Number divisor = select_number(largest_part(gap) < least_gap, as_complex({least_gap}), gap);
      const Number start = as_complex({select(own == convert(row, int32), 1, zeros_.real)});
      const Number x =
          select_number(own > convert(row, int32), quotient(row_times_solution(row, row + 1), divisor), start);
      solutions_.store(row, first_, x);
      const Value is_large = largest_part(x) > 0x1p16;
      builder_.if_rarely(any(is_large), [&] {
        const Value factor = select(is_large, unit_scale(largest_part(x)), 1);
        builder_.for_range(row, end_, 1, [&](Value l) { solutions_.store(l, first_, solution(l) * factor); });
      });
    });
  }

  /// Multiplies by Z and undoes the balancing. Returns the largest part.
  Value transform_back() const {
    const ir::Variable largest(zeros_.real);
    builder_.for_range(0, size_, 1, [&](Value row) {
      const Value original = team_.entry(order_entry, row);
      const Number x =
          row_times_solution(size_ + row, team_.index(0)) * team_.two_to(team_.entry(shift_entry, original));
      solutions_.store(size_ + original, first_, x);
      largest.set(max(largest.get(), largest_part(x)));
    });
    return largest.get();
  }

  void normalize(Value largest, Value is_second) const {
    const Value scale = unit_scale(largest);
    const NumberVariable lead(zeros_);
    const ir::Variable lead_row(numbers_.like(0));
    builder_.for_range(0, size_, 1, [&](Value row) {
      const Number x = solution(size_ + row) * scale;
      const Value leads = add_square(x, zeros_.real) > add_square(lead.get(), zeros_.real);
      lead.set(select_number(leads, x, lead.get()));
      lead_row.set(select(leads, convert(row, int32), lead_row.get()));
    });
    const Number phase = conjugate(lead.get()) / sqrt(add_square(lead.get(), zeros_.real));
    const auto turned = [&](Value row) {
      const Number x = solution(size_ + row) * scale * phase;
      Value is_real = lead_row.get() == convert(row, int32);
      if (!is_complex(team_.dtype)) is_real = is_real | (value_.imag == 0);
      return Number{x.real, select(is_real, 0, select(is_second, -x.imag, x.imag))};
    };
    const ir::Variable squares(zeros_.real);
    builder_.for_range(0, size_, 1, [&](Value row) { squares.set(add_square(turned(row), squares.get())); });
    const Value norm = sqrt(squares.get());
    builder_.for_range(0, size_, 1, [&](Value row) { store(team_.memories.eigenvectors, row, turned(row) / norm); });
  }

  const EigTeam& team_;
  KernelBuilder& builder_;
  Value size_;
  Value first_;
  int lanes_;
  /// The solutions of these lanes are zero from this row on.
  Value end_;
  Number zeros_;
  Planes found_;
  Planes schur_;
  Planes solutions_;
  Value numbers_;
  Number value_;
  Value scale_;
  Value places_;
};

}  // namespace

void split_blocks(const EigTeam& team) {
  KernelBuilder& builder = team.builder;
  const Planes found(builder, team.memories.found, team.complex_dtype, team.matrix);
  const Planes schur(builder, team.memories.schur, team.complex_dtype, team.matrix);
  const Value zero = team.index(0);
  team.for_each(zero, team.size, 1,
                [&](Value column) { found.store(zero, column, as_complex(team.work.load(column, column))); });
  if (team.has_vectors) {
    builder.for_range(0, team.size, 1, [&](Value row) {
      team.for_each(zero, team.size, 1, [&](Value column) {
        schur.store(row, column, as_complex(team.work.load(row, column)));
        schur.store(team.size + row, column, as_complex(conjugate(team.work.load(column, team.size + row))));
      });
    });
  }
  meet(builder);
  builder.for_range(0, team.size - 1, 1, [&](Value k) {
    const Value is_block = largest_part(team.work.load(k + 1, k)) != 0;
    const BlockEigenvalues block(team, k);
    team.alone([&] {
      found.store(zero, k, block.first, is_block);
      found.store(zero, k + 1, block.second, is_block);
    });
    if (team.has_vectors) rotate_block(team, schur, k, block.vector, select(is_block, team.size, 0));
  });
}

void store_eigenpairs(const EigTeam& team, int lanes) {
  team.for_each(team.index(0), team.size, lanes, [&](Value first) { EigenpairLanes(team, first, lanes).build(); });
}

}  // namespace isobit::ops::orthogonal
