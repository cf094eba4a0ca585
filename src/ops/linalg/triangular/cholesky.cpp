#include "ops/linalg/triangular/elements.h"
#include "ops/linalg/triangular/plans.h"

namespace isobit::ops::triangular {
namespace {

/// One block's columns from the diagonal down, after the earlier blocks have been subtracted.
struct CholeskyPanel {
  Stack from;
  Stack to;
  Stack diagonal;
  Argument size;
};

Number as_number(Value real, DType dtype) { return {real, is_complex(dtype) ? real.like(0) : Value()}; }

/// Factors the square at the top. It works on the transpose, so that a column is a few vectors.
struct CpuCholesky {
  CholeskyPanel panel;
  int side;
  int lanes;
  int vectors;

  void build(KernelBuilder& builder) const {
    const DType dtype = panel.to.dtype;
    const Matrix from = Matrix::in_stack(builder, panel.from, builder.group());
    const Matrix to = Matrix::in_stack(builder, panel.to, builder.group());
    const Matrix diagonal = Matrix::in_stack(builder, panel.diagonal, builder.group());
    // The padding spreads a row of the factor over the sets of the cache.
    const Matrix columns = Matrix::scratch(builder, dtype, side, side + lanes);
    const Value size = builder.argument(panel.size);
    const int width = lanes * vectors;
    const Value padded = (size + (width - 1)) & -width;
    builder.for_range(0, padded, 1, [&](Value i) {
      builder.for_range(0, size, 1, [&](Value j) { columns.store(j, i, from.load(i, j, (j <= i) & (i < size))); });
    });
    builder.for_range(0, size, 1, [&](Value j) {
      builder.for_range(j & -width, padded, width, [&](Value i) { update(builder, columns, i, j); });
      const Value root = sqrt(columns.load(j, j).real);
      const Value reciprocal = 1 / root;
      const DType counter = signed_of_size(itemsize(root.dtype()));
      builder.for_range(j & -width, padded, lanes, [&](Value i) {
        const Value is_below = builder.lane_numbers({counter, lanes}) > convert(j - i, counter);
        const auto finished = [&](Value part) { return select(is_below, part * reciprocal, 0); };
        columns.store(j, i, math::per_part(finished, columns.load(columns.at(j, i), lanes)));
      });
      columns.store(j, j, as_number(root, dtype));
      diagonal.store(0, j, {root});
    });
    builder.for_range(0, size, 1, [&](Value i) {
      builder.for_range(0, size, 1, [&](Value j) { to.store(i, j, columns.load(j, i)); });
    });
  }

  /// Subtracts the earlier columns from some rows of column j.
  void update(KernelBuilder& builder, const Matrix& columns, Value i, Value j) const {
    const auto load = [&](Value column, int v) { return columns.load(columns.at(column, i + v * lanes), lanes); };
    std::vector<NumberVariable> sums;
    sums.reserve(vectors);
    for (int v = 0; v < vectors; ++v) sums.emplace_back(load(j, v));
    builder.for_range(0, j, 1, [&](Value k) {
      const Number coefficient = math::splat(conjugate(columns.load(k, j)), lanes);
      for (int v = 0; v < vectors; ++v) sums[v].set(less_product(sums[v].get(), coefficient, load(k, v)));
    });
    for (int v = 0; v < vectors; ++v) columns.store(j, i + v * lanes, sums[v].get());
  }
};

/// Each group factors the square at the top for itself, along with a piece of the rows below, so one launch takes the
/// whole panel. The threads stand in a square that is laid over the elements again and again, which gives each a lower
/// triangle of registers. A column goes round through shared memory when its turn comes.
struct GpuCholesky {
  CholeskyPanel panel;
  Argument height;
  Argument pieces;
  /// The side of the square of threads.
  int side;
  /// A thread's rows within the top square, and below it.
  int registers;
  int registers_below;

  void build(KernelBuilder& builder) const;
};

class GpuCholeskyBody {
 public:
  GpuCholeskyBody(KernelBuilder& builder, const GpuCholesky& kernel)
      : builder_(builder),
        kernel_(kernel),
        count_(kernel.registers + kernel.registers_below),
        place_(block::divide(builder.group(), builder.argument(kernel.pieces))),
        size_(builder.argument(kernel.panel.size, int32)),
        row_(builder.thread() / kernel.side),
        column_(builder.thread() % kernel.side),
        moved_(size_.like(0)),
        shared_(
            Matrix::scratch(builder, kernel.panel.to.dtype, 2 * kernel.side, static_cast<int>(round_up(count_, 4)))),
        elements_(count_) {
    const Matrix from = Matrix::in_stack(builder, kernel.panel.from, place_.first);
    const Value last_row = builder.argument(kernel.height, int32) - 1;
    // Past the edges, any elements serve. Loads with no guard are all in flight together.
    for (int r = 0; r < count_; ++r) {
      for (int c = 0; c < std::min(r + 1, kernel.registers); ++c)
        elements_[r].emplace_back(from.load(min(row_of(r), last_row), min(column_of(c), size_ - 1)));
    }
  }

  /// Takes the columns that lie in register column `c`.
  void finish_columns(int c) const {
    const ir::Variable own_root(builder_.constant({part_dtype(kernel_.panel.to.dtype)}, 1));
    builder_.for_range(0, min(size_ - moved_.get() - c * kernel_.side, kernel_.side), 1,
                       [&](Value k) { own_root.set(select(column_ == k, eliminate(c, k), own_root.get())); });
    store(c, own_root.get());
  }

  /// Does the same for all, in a loop in which the registers move up and to the left. It does twice the arithmetic.
  void finish_in_loop() const {
    builder_.for_range(0, size_, kernel_.side, [&](Value first) {
      moved_.set(first);
      finish_columns(0);
      for (int r = 0; r < count_; ++r) {
        const int source = r < kernel_.registers - 1 ? r + 1 : r;
        for (int c = 1; c < length(elements_[source]); ++c) elements_[r][c - 1].set(elements_[source][c].get());
      }
    });
  }

 private:
  Value column_of(int c) const { return column_ + c * kernel_.side + moved_.get(); }
  Value row_of(int r) const {
    const Value before = convert(place_.second, int32) * (kernel_.registers_below * kernel_.side);
    return row_ + r * kernel_.side + (r < kernel_.registers ? moved_.get() : before);
  }

  /// Subtracts one column from those after it, and returns its diagonal element. The column itself stays unscaled.
  Value eliminate(int c, Value k) const {
    const Value turn = (k & 1) * kernel_.side;
    builder_.if_then(column_ == k, [&] {
      for (int r = c; r < count_; ++r) shared_.store(turn + row_, r, elements_[r][c].get());
    });
    builder_.barrier();
    const Value square = shared_.load(turn + k, c).real;
    std::vector<Number> lefts(count_);
    std::vector<Number> rights(kernel_.registers);
    for (int r = c; r < count_; ++r) lefts[r] = shared_.load(turn + row_, r);
    for (int j = c; j < kernel_.registers; ++j) rights[j] = shared_.load(turn + column_, j);
    const Value root = sqrt(square);
    const Value reciprocal = 1 / root;
    for (int r = c; r < count_; ++r) lefts[r] = scaled(lefts[r], reciprocal);
    for (int j = c; j < kernel_.registers; ++j) {
      const Number coefficient = conjugate(scaled(rights[j], reciprocal));
      const auto update = [&] {
        for (int r = j; r < count_; ++r)
          elements_[r][j].set(less_product(elements_[r][j].get(), coefficient, lefts[r]));
      };
      j == c ? builder_.if_then(column_ > k, update) : update();
    }
    return root;
  }

  void store(int c, Value root) const {
    const CholeskyPanel& panel = kernel_.panel;
    const Matrix to = Matrix::in_stack(builder_, panel.to, place_.first);
    const Value is_first = place_.second == 0;
    const Value reciprocal = 1 / root;
    const Number zero = as_number(root.like(0), panel.to.dtype);
    const Value j = column_of(c);
    const Value top_rows = select(is_first & (j < size_), size_, 0);
    const Value all_rows = select(j < size_, builder_.argument(kernel_.height, int32), 0);
    builder_.for_range(row_, min(j - column_, top_rows), kernel_.side, [&](Value i) { to.store(i, j, zero); });
    for (int r = c; r < count_; ++r) {
      Number x = scaled(elements_[r][c].get(), reciprocal);
      if (r == c) {
        const Number on_or_above = math::select_number(row_ == column_, as_number(root, panel.to.dtype), zero);
        x = math::select_number(row_ > column_, x, on_or_above);
      }
      to.store(row_of(r), j, x, row_of(r) < (r < kernel_.registers ? top_rows : all_rows));
    }
    Matrix::in_stack(builder_, panel.diagonal, place_.first).store(0, j, {root}, (row_ == 0) & (top_rows > 0));
  }

  KernelBuilder& builder_;
  const GpuCholesky& kernel_;
  int count_;
  /// The matrix, and the piece of the rows below.
  std::pair<Value, Value> place_;
  Value size_;
  Value row_;
  Value column_;
  /// How many rows and columns the registers have moved on.
  ir::Variable moved_;
  /// Two columns that take turns, each with a line for each row of threads.
  Matrix shared_;
  std::vector<std::vector<NumberVariable>> elements_;
};

void GpuCholesky::build(KernelBuilder& builder) const {
  start_early_if_possible(builder);
  builder.leave_room_for(1);
  const GpuCholeskyBody body(builder, *this);
  // This may be a CPU that emulates barriers, whose compiler takes exponential time on a series of loops with them.
  if (!builder.target.has_shuffles) return body.finish_in_loop();
  for (int c = 0; c < registers; ++c) body.finish_columns(c);
}

/// `whole` is the side of the matrix, which chooses one kernel for all its panels.
void plan_cholesky_panel(Plan& plan, const Tensor& from, const Tensor& to, const Tensor& diagonal, int64_t whole) {
  const Target& target = plan.target;
  const int64_t height = to.view.shape[1];
  const int64_t size = to.view.shape[2];
  const auto padded = static_cast<int>(std::clamp<int64_t>(ceil_pow2(whole), 8, block_side));
  LaunchBuilder launch(plan, "cholesky", to.view.shape[0], to.size() * ceil_div(size, 8));
  const CholeskyPanel panel{read_stack(launch, from), write_stack(launch, to), write_stack(launch, diagonal),
                            launch.pass(size)};
  if (!target.is_gpu()) {
    const int lanes = cpu_lanes(to.dtype, padded, target);
    launch.finish(CpuCholesky{panel, padded, lanes, std::min(padded / lanes, 4)});
    const Span top{0, size};
    const Span below{size, height};
    return plan_block_substitution(plan, {submatrix(to, top, top), true}, Diagonal::scales,
                                   transposed(submatrix(from, below, top)), transposed(submatrix(to, below, top)));
  }
  int side = padded > 32 ? 16 : 8;
  while (side * side > target.max_group_size) side /= 2;
  const int registers_below = whole <= block_side ? 0 : to.dtype == complex128 ? 1 : 2;
  const int64_t pieces = height > size ? ceil_div(height - size, registers_below * side) : 1;
  launch.groups *= pieces;
  launch.group_size = side * side;
  launch.finish(GpuCholesky{panel, launch.pass(height), launch.pass(pieces), side, padded / side, registers_below});
}

}  // namespace

void plan_cholesky(Plan& plan, const Tensor& x, const Tensor& factor, const Tensor& diagonal) {
  const int64_t side = x.view.shape[1];
  Tensor updated;
  if (side > block_side) {
    plan_zeros(plan, submatrix(factor, {0, (side - 1) / block_side * block_side}, {block_side, side}));
    updated = plan.temporary({x.view.shape[0], side - block_side, block_side}, x.dtype);
  }
  for (int64_t first = 0; first < side; first += block_side) {
    const Span rows{first, side};
    const Span columns{first, std::min(first + block_side, side)};
    const Span earlier{0, first};
    Tensor from = submatrix(x, rows, columns);
    if (first > 0) {
      const Tensor given = std::exchange(from, submatrix(updated, {0, rows.size()}, {0, columns.size()}));
      plan_difference(plan, from, given, submatrix(factor, rows, earlier),
                      adjoint(submatrix(factor, columns, earlier)));
    }
    plan_cholesky_panel(plan, from, submatrix(factor, rows, columns), submatrix(diagonal, {0, 1}, columns), side);
  }
}

}  // namespace isobit::ops::triangular
