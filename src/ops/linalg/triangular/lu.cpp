#include "ops/linalg/triangular/exchanges.h"
#include "ops/linalg/triangular/plans.h"

// A block's columns from the diagonal down are its *panel*. That is copied to where its columns are contiguous, and is
// factored there in *slices* of a few columns. One group factors a slice, since every row competes for each pivot. Then
// each other column of the panel has a group that brings it up to date. The width of a slice changes no bit.
namespace isobit::ops::triangular {
namespace {

/// The most columns of a slice that is not its whole panel.
constexpr int widest_slice = 32;

/// Its rows and columns are numbered as in the whole matrix.
struct PanelSlice {
  Stack panel;
  Stack pivots;
  Argument first;
  Argument end;
  Argument height;
  int lanes;
};

/// A slice in the kernel being built. Its threads share out vectors of rows, and columns are padded to whole vectors.
struct SliceRows {
  SliceRows(KernelBuilder& in, const PanelSlice& slice, Value number)
      : builder(in),
        lanes(slice.lanes),
        panel(Matrix::in_stack(builder, slice.panel, number)),
        pivots(Matrix::in_stack(builder, slice.pivots, number)),
        first(builder.argument(slice.first, counter_dtype(builder))),
        end(builder.argument(slice.end, first.dtype())),
        height(builder.argument(slice.height, first.dtype())),
        lane_dtype(builder.is_gpu() ? int32 : signed_of_size(itemsize(part_dtype(panel.dtype)))) {
    panel.row_stride = builder.integer(1);
  }

  /// Visits the vectors that hold the rows from `top` on.
  void for_each_vector(Value top, const std::function<void(Value)>& visit) const {
    share_range(builder, top & -lanes, height, visit, lanes);
  }
  Value numbers(Value row) const { return builder.lane_numbers({lane_dtype, lanes}) + convert(row, lane_dtype); }
  static ir::Address vector_at(const Matrix& x, Value row, Value column) {
    ir::Address address = x.at(row, column);
    address.hints.aligned = true;
    return address;
  }
  Number load(const Matrix& x, Value row, Value column) const { return x.load(vector_at(x, row, column), lanes); }

  /// Replaces a vector by `change` of it, in the rows from `top` on, and returns what that gave.
  Number change_from(Value top, const Matrix& x, Value row, Value column,
                     const std::function<Number(const Number&)>& change) const {
    const Number old = load(x, row, column);
    const Number changed = change(old);
    x.store(vector_at(x, row, column), math::select_number(numbers(row) >= convert(top, lane_dtype), changed, old));
    return changed;
  }

  /// Subtracts the slice's columns before `top` from a vector of `column`, each times its element of `coefficients`.
  Number eliminate(Value top, const Matrix& x, Value row, Value column, const Matrix& coefficients) const {
    return change_from(top, x, row, column, [&](const Number& old) {
      const NumberVariable sum(old);
      builder.for_range(first, top, 1, [&](Value k) {
        sum.set(less_product(sum.get(), load(x, row, k), coefficients.load(0, k - first)));
      });
      return sum.get();
    });
  }

  KernelBuilder& builder;
  int lanes;
  Matrix panel;
  Matrix pivots;
  Value first;
  Value end;
  Value height;
  DType lane_dtype;
};

/// A candidate is a size and a row. The first of the largest wins.
block::Fields better_pivot(const block::Fields& a, const block::Fields& b) {
  return block::choose((a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])), a, b);
}

block::Fields best_of_lanes(block::Fields best) {
  const int lanes = best[0].lanes();
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[lane] = lane ^ distance;
    best = better_pivot(best, block::per_field([&](Value field) { return shuffle(field, field, picks); }, best));
  }
  return block::per_field([](Value field) { return extract(field, 0); }, best);
}

/// The threads meet at a barrier in it.
block::Fields best_of_threads(KernelBuilder& builder, block::Fields best) {
  const int warp = builder.target.has_shuffles ? std::min(builder.target.warp_size, builder.threads()) : 1;
  const int warps = builder.threads() / warp;
  const auto meet = [&](int threads) {
    for (int mask = 1; mask < threads; mask *= 2) best = better_pivot(best, block::exchanged(best, mask));
  };
  meet(warp);
  const std::array memories{builder.scratch(best[0].dtype(), warps), builder.scratch(best[1].dtype(), warps)};
  const auto of_warp = [&](Value number) {
    return block::Fields{builder.load({memories[0], number}), builder.load({memories[1], number})};
  };
  const auto [own, member] = block::divide(builder.thread(), warp);
  for (const int field : {0, 1}) builder.store({memories[field], own, {}, member == 0}, best[field]);
  builder.barrier();
  if (warps <= warp) {
    best = of_warp(builder.thread() & (warps - 1));
    meet(warps);
    return best;
  }
  const block::FieldsVariable so_far(best);
  builder.for_range(0, own.like(warps), 1,
                    [&](Value number) { so_far.set(better_pivot(so_far.get(), of_warp(number))); });
  return so_far.get();
}

/// Each column takes the updates of those before it when its turn comes, so it is written just twice.
struct FactorSlice {
  PanelSlice slice;
  /// If not 0, the slice is factored in shared memory of this many elements, where its columns are `pitch` apart.
  int staged_elements;
  Argument pitch;

  void build(KernelBuilder& builder) const {
    start_early_if_possible(builder);
    const SliceRows rows(builder, slice, builder.group());
    const Matrix x = staged_elements > 0 ? stage(builder, rows) : rows.panel;
    // The elements of U above the next column's diagonal, and then the pivot.
    const Matrix shared = Matrix::scratch(builder, x.dtype, 1, block_side + 1);
    builder.for_range(rows.first, rows.end, 1, [&](Value column) {
      const Value pivot = find_pivot(rows, x, shared, column);
      share_range(builder, rows.first, rows.end, [&](Value j) {
        const std::array pair{x.load(column, j), x.load(pivot, j)};
        x.store(pivot, j, pair[0]);
        x.store(column, j, pair[1]);
        builder.if_then(j == column, [&] {
          shared.store(0, block_side, pair[1]);
          rows.pivots.store(0, column, {convert(pivot, int32)});
        });
      });
      builder.barrier();
      finish_row(rows, x, shared, column);
      const Divisor divisor(one_for_zero(shared.load(0, block_side)));
      rows.for_each_vector(column + 1, [&](Value row) {
        rows.change_from(column + 1, x, row, column, [&](const Number& old) { return divisor.divide(old); });
      });
      builder.barrier();
    });
    if (staged_elements > 0) copy(rows, x, rows.panel);
  }

  Matrix stage(KernelBuilder& builder, const SliceRows& rows) const {
    Matrix staged = Matrix::scratch(builder, slice.panel.dtype, 1, staged_elements);
    staged.row_stride = rows.first.like(1);
    staged.column_stride = builder.argument(pitch, int32);
    staged.origin = -(rows.first & -slice.lanes) - rows.first * staged.column_stride;
    copy(rows, rows.panel, staged);
    builder.barrier();
    return staged;
  }

  /// Several columns go together, so that their loads are in flight at once.
  static void copy(const SliceRows& rows, const Matrix& from, const Matrix& to) {
    constexpr int together = 8;
    rows.for_each_vector(rows.first, [&](Value row) {
      rows.builder.for_range(rows.first, rows.end, together, [&](Value first) {
        const auto place = [&](const Matrix& x, int j) {
          ir::Address address = SliceRows::vector_at(x, row, first + j);
          address.guard = first + j < rows.end;
          return address;
        };
        std::array<Number, together> held;
        for (int j = 0; j < together; ++j) held[j] = from.load(place(from, j), rows.lanes);
        for (int j = 0; j < together; ++j) to.store(place(to, j), held[j]);
      });
    });
  }

  /// Brings the column up to date on the way. A NaN is a pivot only if all candidates are.
  static Value find_pivot(const SliceRows& rows, const Matrix& x, const Matrix& coefficients, Value column) {
    KernelBuilder& builder = rows.builder;
    const Value top = convert(column, rows.lane_dtype);
    const block::FieldsVariable best({builder.constant({part_dtype(x.dtype), rows.lanes}, -1), splat(top, rows.lanes)});
    rows.for_each_vector(column, [&](Value row) {
      const block::Fields own{pivot_size(rows.eliminate(column, x, row, column, coefficients)), rows.numbers(row)};
      const Value competes = (own[1] >= top) & (own[1] < convert(rows.height, rows.lane_dtype));
      best.set(block::choose(competes & (own[0] > best.get()[0]), own, best.get()));
    });
    const block::Fields own = best_of_lanes(best.get());
    return convert((builder.is_gpu() ? best_of_threads(builder, own) : own)[1], column.dtype());
  }

  /// Computes the pivot's row of U, and notes the coefficients of the next column. The last threads do the first, since
  /// they have the fewest rows to divide.
  static void finish_row(const SliceRows& rows, const Matrix& x, const Matrix& coefficients, Value row) {
    KernelBuilder& builder = rows.builder;
    const Value from_last = builder.threads() - 1 - builder.thread_id(row.dtype());
    builder.for_range(row + 1 + from_last, rows.end, builder.threads(), [&](Value j) {
      const NumberVariable sum(x.load(row, j));
      builder.for_range(rows.first, row, 1,
                        [&](Value k) { sum.set(less_product(sum.get(), x.load(row, k), x.load(k, j))); });
      x.store(row, j, sum.get());
      coefficients.store(0, row - rows.first, sum.get(), j == row + 1);
    });
    share_range(builder, rows.first, select(row + 1 < rows.end, row, 0),
                [&](Value k) { coefficients.store(0, k - rows.first, x.load(k, row + 1)); });
  }
};

/// Every other column of the panel takes a slice's exchanges. Those to its right then take its updates.
struct ApplySlice {
  PanelSlice slice;
  Argument panel_first;
  Argument others;

  void build(KernelBuilder& builder) const {
    start_early_if_possible(builder);
    const auto [number, other] = block::divide(builder.group(), builder.argument(others));
    SliceRows rows(builder, slice, number);
    const Value place = convert(other + builder.argument(panel_first), rows.first.dtype());
    const Value is_right = place >= rows.first;
    const Value width = select(is_right, rows.end - rows.first, 0);
    const Value column = place + width;
    const Matrix lower = top_square(rows, width);
    const Exchanges exchanges{rows.pivots, rows.first, rows.end, rows.height, widest_slice};
    exchanges.apply(builder, rows.panel, column, column + 1, 1);

    const Matrix top = Matrix::scratch(builder, rows.panel.dtype, 1, widest_slice);
    share_range(builder, 0, width, [&](Value i) { top.store(0, i, rows.panel.load(rows.first + i, column)); });
    builder.barrier();
    builder.for_range(0, width - 1, 1, [&](Value k) {
      share_range(builder, k + 1, width,
                  [&](Value i) { top.store(0, i, less_product(top.load(0, i), lower.load(i, k), top.load(0, k))); });
      builder.barrier();
    });
    rows.height = select(is_right, rows.height, 0);
    rows.for_each_vector(rows.end, [&](Value row) { rows.eliminate(rows.end, rows.panel, row, column, top); });
    builder.barrier();
    share_range(builder, 0, width, [&](Value i) { rows.panel.store(rows.first + i, column, top.load(0, i)); });
  }

  /// The slice's first rows. A GPU fetches them all at once.
  static Matrix top_square(const SliceRows& rows, Value width) {
    Matrix square = rows.panel;
    square.origin = square.at(rows.first, rows.first).index;
    if (!rows.builder.is_gpu()) return square;
    const Matrix staged = Matrix::scratch(rows.builder, square.dtype, widest_slice, widest_slice + 1);
    share_range(rows.builder, 0, width * widest_slice, [&](Value element) {
      const auto [k, i] = block::divide(element, widest_slice);
      staged.store(i, k, square.load(i, k, i < width));
    });
    return staged;
  }
};

/// Plans the panels of one stack, all with the same kernels.
class PanelPlanner {
 public:
  PanelPlanner(Plan& plan, const Tensor& lu, const Tensor& pivots)
      : plan_(plan), pivots_(pivots), count_(lu.view.shape[0]), height_(lu.view.shape[1]), dtype_(lu.dtype) {
    const Target& target = plan.target;
    const int64_t widest = std::min<int64_t>(pivots.view.shape[2], block_side);
    if (target.is_gpu()) {
      constexpr int other_shared_bytes = 6 << 10;
      lanes_ = height_ > 256 ? target.vector_bytes / itemsize(dtype_) : 1;
      // With no shuffles, each thread looks at the candidates of all.
      const int most_threads = std::min(target.has_shuffles ? 512 : 64, target.max_group_size);
      threads_ = static_cast<int>(std::min<int64_t>(std::max<int64_t>(ceil_pow2(height_) / lanes_, 32), most_threads));
      staged_elements_ =
          static_cast<int>(std::min<int64_t>(std::max<int64_t>(ceil_pow2(pitch(0) * widest), 256),
                                             (target.shared_bytes - other_shared_bytes) / itemsize(dtype_)));
    } else {
      lanes_ = cpu_lanes(dtype_, std::max<int64_t>(height_, 8), target);
    }
    columns_ = plan.temporary({count_, widest, pitch(0)}, dtype_);
  }

  /// The place of a panel, with the rows and columns of the whole matrix.
  Tensor place_of(Span columns) const {
    Tensor panel = transposed(columns_);
    panel.view.offset -= columns.first * panel.view.strides[2];
    return panel;
  }

  void factor(Span columns) const {
    constexpr int least_staged = 4;
    const int64_t fitting = staged_elements_ / pitch(columns.first);
    const bool is_staged = fitting >= std::min<int64_t>(least_staged, columns.size());
    int64_t widest = is_staged ? std::min<int64_t>(fitting, widest_slice) : plan_.target.is_gpu() ? 8 : 16;
    const int64_t rows = height_ - columns.first;
    // A wide slice takes longer, but less work in all.
    const int64_t most_whole = count_ >= plan_.target.multiprocessors / 4 ? block_side : 2 * widest_slice;
    if (is_staged ? rows <= most_whole && fitting >= columns.size() : rows <= widest_slice) widest = block_side;
    const int64_t width = ceil_div(columns.size(), ceil_div(columns.size(), widest));
    for (int64_t first = columns.first; first < columns.end; first += width) {
      const Span slice{first, std::min(first + width, columns.end)};
      LaunchBuilder own(plan_, "factor_columns", count_, count_ * rows * slice.size() * ceil_div(slice.size(), 8));
      own.group_size = threads_;
      own.finish(
          FactorSlice{pass(own, columns, slice), is_staged ? staged_elements_ : 0, own.pass(pitch(columns.first))});
      const int64_t others = columns.size() - slice.size();
      if (others == 0) continue;
      LaunchBuilder rest(plan_, "update_columns", count_ * others, count_ * rows * others * ceil_div(slice.size(), 8));
      rest.group_size = threads_;
      rest.finish(ApplySlice{pass(rest, columns, slice), rest.pass(columns.first), rest.pass(others)});
    }
  }

 private:
  /// Between columns that hold the rows from `top` on. An odd number of vectors spreads a row over banks and caches.
  int64_t pitch(int64_t top) const { return (ceil_div(height_ - top, lanes_) | 1) * lanes_; }

  PanelSlice pass(LaunchBuilder& launch, Span panel, Span slice) const {
    return {.panel = write_stack(launch, place_of(panel)),
            .pivots = write_stack(launch, pivots_),
            .first = launch.pass(slice.first),
            .end = launch.pass(slice.end),
            .height = launch.pass(height_),
            .lanes = lanes_};
  }

  Plan& plan_;
  Tensor pivots_;
  int64_t count_;
  int64_t height_;
  DType dtype_;
  int lanes_ = 1;
  int threads_ = 1;
  int staged_elements_ = 0;
  Tensor columns_;
};

}  // namespace

void plan_lu(Plan& plan, const Tensor& lu, const Tensor& pivots) {
  const int64_t height = lu.view.shape[1];
  const int64_t width = lu.view.shape[2];
  const int64_t steps = std::min(height, width);
  const PanelPlanner panels(plan, lu, pivots);
  for (int64_t first = 0; first < steps; first += block_side) {
    const Span own{first, std::min(first + block_side, steps)};
    const Span earlier{0, first};
    const Span below{first, height};
    const Span right{own.end, width};

    const Tensor panel = submatrix(lu, below, own);
    const Tensor apart = submatrix(panels.place_of(own), below, own);
    plan_subtract_product(plan, panel, submatrix(lu, below, earlier), submatrix(lu, earlier, own));
    plan_copy(plan, apart, panel);
    panels.factor(own);
    if (own.size() < width) plan_exchanges(plan, lu, pivots, own);
    plan_copy(plan, panel, apart);

    const Tensor rows = submatrix(lu, own, right);
    plan_subtract_product(plan, rows, submatrix(lu, own, earlier), submatrix(lu, earlier, right));
    plan_block_substitution(plan, submatrix(lu, own, own), Diagonal::ones, rows, rows);
  }
}

}  // namespace isobit::ops::triangular
