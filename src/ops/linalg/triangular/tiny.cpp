#include "ops/linalg/triangular/elements.h"
#include "ops/linalg/triangular/plans.h"

// Each thread of a GPU, or each lane of a CPU, has a whole matrix. Every loop over it is unrolled, and rows change
// places by selection, so that it stays in registers.
namespace isobit::ops::triangular {
namespace {

using Column = std::vector<Number>;

/// Which matrices a thread has, and how it reaches them.
class Lanes {
 public:
  Lanes(KernelBuilder& builder, Value first, Value count, int lanes)
      : builder_(builder), first_(first), guard_(lanes > 1 ? count - first : Value()), lanes_(lanes) {}

  /// Some columns of `height` elements, from column `left` on.
  std::vector<Column> load(const Stack& stack, int height, int width, Value left) const {
    const Matrix x = Matrix::in_stack(builder_, stack, first_);
    const auto gather = [&](Value i, Value j) { return x.load(place(stack, x, i, left + j), lanes_); };
    std::vector<Column> columns(width, Column(height));
    if (lanes_ == 1) {
      for_each_constant(height, width, [&](int i, int j) { columns[j][i] = gather(left.like(i), left.like(j)); });
      return columns;
    }
    const Matrix turned = Matrix::scratch(builder_, stack.dtype, height, width * lanes_);
    for_each_in_loop(height, width, [&](Value i, Value j) { turned.store(i, j * lanes_, gather(i, j)); });
    for_each_constant(height, width,
                      [&](int i, int j) { columns[j][i] = turned.load(turned.at(i, j * lanes_), lanes_); });
    return columns;
  }

  void store(const Stack& stack, const std::vector<Column>& columns, Value left) const {
    const Matrix x = Matrix::in_stack(builder_, stack, first_);
    const auto scatter = [&](Value i, Value j, const Number& own) { x.store(place(stack, x, i, left + j), own); };
    const int height = length(columns[0]);
    const int width = length(columns);
    if (lanes_ == 1)
      return for_each_constant(height, width,
                               [&](int i, int j) { scatter(left.like(i), left.like(j), columns[j][i]); });
    const Matrix turned = Matrix::scratch(builder_, stack.dtype, height, width * lanes_);
    for_each_constant(height, width, [&](int i, int j) { turned.store(i, j * lanes_, columns[j][i]); });
    for_each_in_loop(height, width,
                     [&](Value i, Value j) { scatter(i, j, turned.load(turned.at(i, j * lanes_), lanes_)); });
  }

 private:
  ir::Address place(const Stack& stack, const Matrix& x, Value i, Value j) const {
    ir::Address address = x.at(i, j, guard_);
    if (lanes_ > 1) address.stride = builder_.arguments(stack.strides)[0];
    return address;
  }
  static void for_each_constant(int height, int width, const std::function<void(int, int)>& visit) {
    for (int element = 0; element < height * width; ++element) visit(element / width, element % width);
  }
  /// A strided access takes much code, so it is not repeated for each element.
  void for_each_in_loop(int height, int width, const std::function<void(Value, Value)>& visit) const {
    builder_.for_range(0, builder_.integer(height), 1, [&](Value i) {
      builder_.for_range(0, builder_.integer(width), 1, [&](Value j) { visit(i, j); });
    });
  }

  KernelBuilder& builder_;
  Value first_;
  Value guard_;
  int lanes_;
};

class TinyFactors {
 public:
  explicit TinyFactors(std::vector<Column> matrix) : columns_(std::move(matrix)), side_(length(columns_)) {
    for (int k = 0; k < side_; ++k) {
      choose_pivot(k);
      for (Column& column : columns_) exchange_with_pivot(column, k);
      const Divisor divisor(one_for_zero(columns_[k][k]));
      for (int i = k + 1; i < side_; ++i) columns_[k][i] = divisor.divide(columns_[k][i]);
      for (int j = k + 1; j < side_; ++j) eliminate(columns_[j], k, k + 1, side_);
    }
  }

  const std::vector<Column>& columns() const { return columns_; }
  /// As one row.
  std::vector<Column> pivots() const {
    std::vector<Column> row(side_);
    for (int k = 0; k < side_; ++k) row[k] = {{convert(pivots_[k], int32)}};
    return row;
  }
  Value is_singular() const {
    Value found = pivots_[0].like(0);
    for (int k = 0; k < side_; ++k) found = select(pivot_size(columns_[k][k]) == 0, 1, found);
    return convert(found, int32);
  }

  Column solve(Column x) const {
    for (int k = 0; k < side_; ++k) exchange_with_pivot(x, k);
    for (int k = 0; k < side_; ++k) eliminate(x, k, k + 1, side_);
    for (int k = side_ - 1; k >= 0; --k) {
      x[k] = Divisor(columns_[k][k]).divide(x[k]);
      eliminate(x, k, 0, k);
    }
    return x;
  }

 private:
  void choose_pivot(int k) {
    const Value model = columns_[k][k].real;
    Value largest = model.like(-1);
    Value row = model.builder().constant(
        {model.lanes() > 1 ? signed_of_size(itemsize(model.dtype())) : int32, model.lanes()}, k);
    for (int i = k; i < side_; ++i) {
      const Value size = pivot_size(columns_[k][i]);
      const Value wins = size > largest;
      row = select(wins, i, row);
      largest = select(wins, size, largest);
    }
    pivots_.push_back(row);
    std::vector<Value>& is_pivot = is_pivot_.emplace_back(side_);
    for (int i = k + 1; i < side_; ++i) is_pivot[i] = row == i;
  }

  void exchange_with_pivot(Column& x, int k) const {
    const Number top = x[k];
    for (int i = k + 1; i < side_; ++i) {
      x[k] = math::select_number(is_pivot_[k][i], x[i], x[k]);
      x[i] = math::select_number(is_pivot_[k][i], top, x[i]);
    }
  }

  void eliminate(Column& x, int k, int first, int end) const {
    for (int i = first; i < end; ++i) x[i] = less_product(x[i], columns_[k][i], x[k]);
  }

  std::vector<Column> columns_;
  int side_;
  std::vector<Value> pivots_;
  std::vector<std::vector<Value>> is_pivot_;
};

struct TinyMatrices {
  static constexpr int cpu_chunk = 256;
  Stack stack;
  Argument count;
  int side;
  int lanes;

  void for_each(KernelBuilder& builder, const std::function<void(const Lanes&, const TinyFactors&)>& visit) const {
    const Value all = builder.argument(count);
    builder.for_each_item(block::divide_up(all, lanes), cpu_chunk / lanes, [&](Value item) {
      const Lanes own(builder, item * lanes, all, lanes);
      visit(own, TinyFactors(own.load(stack, side, side, all.like(0))));
    });
  }
};

struct TinyLu {
  TinyMatrices matrices;
  Stack lu;
  Stack pivots;

  void build(KernelBuilder& builder) const {
    matrices.for_each(builder, [&](const Lanes& own, const TinyFactors& factors) {
      own.store(lu, factors.columns(), builder.integer(0));
      own.store(pivots, factors.pivots(), builder.integer(0));
    });
  }
};

struct TinySolve {
  TinyMatrices matrices;
  Stack sides;
  Stack solutions;
  Stack is_singular;
  Argument columns;

  void build(KernelBuilder& builder) const {
    matrices.for_each(builder, [&](const Lanes& own, const TinyFactors& factors) {
      own.store(is_singular, {{{factors.is_singular()}}}, builder.integer(0));
      builder.for_range(0, builder.argument(columns), 1, [&](Value j) {
        own.store(solutions, {factors.solve(own.load(sides, matrices.side, 1, j)[0])}, j);
      });
    });
  }
};

TinyMatrices pass_tiny(LaunchBuilder& launch, const Tensor& x, const Target& target) {
  constexpr int64_t few = 64;
  const int64_t count = x.view.shape[0];
  // Small groups spread a modest batch over all multiprocessors.
  launch.group_size = std::min(launch.group_size, 64);
  launch.groups = ceil_div(count, target.is_gpu() ? launch.group_size : TinyMatrices::cpu_chunk);
  return {.stack = read_stack(launch, x),
          .count = launch.pass(count),
          .side = static_cast<int>(x.view.shape[1]),
          .lanes = target.is_gpu() || count < few ? 1 : cpu_lanes(x.dtype, count, target)};
}

}  // namespace

bool is_tiny(int64_t side, DType dtype) { return side <= (is_complex(dtype) ? 4 : 8); }

void plan_tiny_lu(Plan& plan, const Tensor& x, const Tensor& lu, const Tensor& pivots) {
  LaunchBuilder launch(plan, "factor_tiny", 0, x.size());
  launch.finish(TinyLu{pass_tiny(launch, x, plan.target), write_stack(launch, lu), write_stack(launch, pivots)});
}

void plan_tiny_solve(Plan& plan, const Tensor& a, const Tensor& sides, const Tensor& x, const Tensor& is_singular) {
  LaunchBuilder launch(plan, "solve_tiny", 0, a.size() + x.size());
  launch.finish(TinySolve{pass_tiny(launch, a, plan.target), read_stack(launch, sides), write_stack(launch, x),
                          write_stack(launch, is_singular), launch.pass(x.view.shape[2])});
}

}  // namespace isobit::ops::triangular
