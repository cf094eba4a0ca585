#include "lang/small/matrices.h"

namespace isobit::lang {
namespace {

/// Gaussian elimination, in the order of `linalg::lu_factor`. Rows change places by selection.
class SmallLu {
 public:
  SmallLu(std::string_view op, Columns matrix) : columns_(std::move(matrix)), side_(length(columns_)) {
    constexpr int most_rows = 8;
    require<linalg::LinAlgError>(
        side_ <= most_rows, "{}: in a kernel, it takes up to {} rows, not {}; call it on arrays", op, most_rows, side_);
    for (int k = 0; k + 1 < side_; ++k) {
      choose_pivot(k);
      for (Column& column : columns_) exchange_with_pivot(column, k);
      const Value divisor = where(columns_[k][k] == 0, 1, columns_[k][k]);
      for (int i = k + 1; i < side_; ++i) columns_[k][i] = columns_[k][i] / divisor;
      for (int j = k + 1; j < side_; ++j) eliminate(columns_[j], k, k + 1, side_);
    }
  }

  Column solve(Column x) const {
    for (int k = 0; k + 1 < side_; ++k) exchange_with_pivot(x, k);
    for (int k = 0; k < side_; ++k) eliminate(x, k, k + 1, side_);
    for (int k = side_ - 1; k >= 0; --k) {
      x[k] = x[k] / columns_[k][k];
      eliminate(x, k, 0, k);
    }
    return x;
  }

  Value determinant() const {
    Value product = columns_[0][0];
    for (int k = 0; k + 1 < side_; ++k) product = where(pivots_[k] == k, product, -product) * columns_[k + 1][k + 1];
    return product;
  }

 private:
  void choose_pivot(int k) {
    const DType rows = signed_of_size(itemsize(columns_[k][k].dtype()));
    Value largest = astype(Value(-1), columns_[k][k].dtype());
    Value row = astype(Value(k), rows);
    for (int i = k; i < side_; ++i) {
      const Value size = abs(columns_[k][i]);
      const Value wins = size > largest;
      row = where(wins, i, row);
      largest = where(wins, size, largest);
    }
    pivots_.push_back(row);
  }

  void exchange_with_pivot(Column& x, int k) const {
    const Value top = x[k];
    for (int i = k + 1; i < side_; ++i) {
      const Value is_pivot = pivots_[k] == i;
      x[k] = where(is_pivot, x[i], x[k]);
      x[i] = where(is_pivot, top, x[i]);
    }
  }

  void eliminate(Column& x, int k, int first, int end) const {
    for (int i = first; i < end; ++i) x[i] = fma(-columns_[k][i], x[k], x[i]);
  }

  Columns columns_;
  int side_;
  std::vector<Value> pivots_;
};

SmallArray solve_columns(std::string_view op, const Columns& a, Columns sides) {
  const SmallLu factors(op, a);
  for (Column& side : sides) side = factors.solve(side);
  return matrix_of(sides);
}

/// Expands along the first row. Each product is rounded, so two equal rows below it give exactly 0.
Value expanded_determinant(const Columns& m) {
  const int last = length(m) - 1;
  if (last == 0) return m[0][0];
  const auto minor_of = [&](int p, int q) {
    const Value first = m[p][last - 1] * m[q][last];
    return first - m[q][last - 1] * m[p][last];
  };
  if (last == 1) return minor_of(0, 1);
  Value total = m[0][0] * minor_of(1, 2);
  total = total + m[1][0] * minor_of(2, 0);
  return total + m[2][0] * minor_of(0, 1);
}

}  // namespace

SmallArray solve(const SmallArray& a, const SmallArray& b) {
  const WorkingFloat real("solve", a, b);
  require<linalg::LinAlgError>((b.ndim() == 1 || b.ndim() == 2) && b.shape()[0] == a.shape()[0],
                               "solve: a matrix of {} needs a vector or a matrix with as many rows, not the shape {}",
                               a.shape(), b.shape());
  const Columns matrix = real.columns(a);
  return real.result(SmallArray(b.shape(), solve_columns("solve", matrix, real.columns(b)).elements()));
}

SmallArray inv(const SmallArray& x) {
  const WorkingFloat real("inv", x, x);
  const Columns matrix = real.columns(x);
  return real.result(solve_columns("inv", matrix, real.identity(length(matrix))));
}

Value det(const SmallArray& x) {
  const WorkingFloat real("det", x, x);
  const Columns matrix = real.columns(x);
  return real.result(length(matrix) <= 3 ? expanded_determinant(matrix) : SmallLu("det", matrix).determinant()).item();
}

}  // namespace isobit::lang
