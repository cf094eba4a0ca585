#include "block/folds.h"
#include "ops/linalg/triangular/elements.h"
#include "ops/linalg/triangular/plans.h"

namespace isobit::ops::triangular {
namespace {

/// A lower triangle of one block, and its right-hand sides. Each group takes a strip of those.
struct BlockSystem {
  Stack lower;
  Stack sides;
  Stack solutions;
  Argument size;
  Argument columns;
  Argument strips;
  Diagonal diagonal;
  bool is_conjugated;
};

/// One group's part of it.
struct SystemStrip {
  SystemStrip(KernelBuilder& builder, const BlockSystem& of, int width)
      : system(of),
        place(block::divide(builder.group(), builder.argument(of.strips))),
        lower(Matrix::in_stack(builder, of.lower, place.first)),
        sides(Matrix::in_stack(builder, of.sides, place.first)),
        solutions(Matrix::in_stack(builder, of.solutions, place.first)),
        size(builder.argument(of.size, counter_dtype(builder))),
        first(place.second * width),
        end(min(first + width, builder.argument(of.columns))) {}

  /// Rows past the end repeat the last one.
  Value clamped(Value row) const { return min(row, size - 1); }
  Number coefficient(Value row, Value k) const {
    const Number stored = lower.load(row, k);
    return system.is_conjugated ? conjugate(stored) : stored;
  }
  Number finished(const Number& x, const Number& diagonal) const {
    if (system.diagonal == Diagonal::scales) return scaled(x, 1 / diagonal.real);
    return system.diagonal == Diagonal::divides ? Divisor(diagonal).divide(x) : x;
  }

  const BlockSystem& system;
  std::pair<Value, Value> place;
  Matrix lower;
  Matrix sides;
  Matrix solutions;
  Value size;
  Value first;
  Value end;
};

/// Which elements of the right-hand sides and of the solutions are neighbours in memory.
enum class Contiguous : std::uint8_t { along_rows, along_columns, neither };

std::vector<Number> transposed_square(const std::vector<Number>& vectors) {
  std::vector<Number> turned(vectors.size());
  for (Value Number::* const part : {&Number::real, &Number::imag}) {
    if (!(vectors[0].*part).exists()) break;
    std::vector<Value> parts(vectors.size());
    std::ranges::transform(vectors, parts.begin(), std::mem_fn(part));
    parts = block::transpose(parts);
    for (int i = 0; i < length(parts); ++i) turned[i].*part = parts[i];
  }
  return turned;
}

/// A few rows of the strip stay in registers while they take the updates of all rows before them.
struct CpuSubstitution {
  static constexpr int rows = 4;
  BlockSystem system;
  int lanes;
  int vectors;
  Contiguous contiguous;

  void build(KernelBuilder& builder) const {
    const SystemStrip strip(builder, system, lanes * vectors);
    const Matrix packed = Matrix::scratch(builder, system.sides.dtype, block_side, lanes * vectors);
    const bool is_turned = contiguous == Contiguous::along_columns;
    // A piece is one vector of a row, or else a square whose vectors lie along the columns.
    const int count = is_turned ? lanes : 1;
    const auto for_each_piece = [&](const std::function<void(Value row, Value column)>& visit) {
      builder.for_range(0, builder.integer(int64_t{lanes} * vectors), lanes, [&](Value column) {
        builder.for_range(0, (strip.size + (rows - 1)) & -rows, count, [&](Value row) { visit(row, column); });
      });
    };
    const auto place = [&](const Matrix& x, Value row, Value column, int number) {
      const Value first = strip.first + column + number;
      if (is_turned) return x.at(row, first, select(first < strip.end, strip.size - row, 0));
      ir::Address address = x.at(row, first, select(row < strip.size, strip.end - first, 0));
      if (contiguous == Contiguous::neither) address.stride = x.column_stride;
      return address;
    };
    std::vector<Number> piece(count);
    for_each_piece([&](Value row, Value column) {
      for (int i = 0; i < count; ++i) piece[i] = strip.sides.load(place(strip.sides, row, column, i), lanes);
      if (is_turned) piece = transposed_square(piece);
      for (int i = 0; i < count; ++i) packed.store(row + i, column, piece[i]);
    });
    builder.for_range(0, strip.size, rows, [&](Value row) { solve_rows(builder, strip, packed, row); });
    for_each_piece([&](Value row, Value column) {
      for (int i = 0; i < count; ++i) piece[i] = packed.load(packed.at(row + i, column), lanes);
      if (is_turned) piece = transposed_square(piece);
      for (int i = 0; i < count; ++i) strip.solutions.store(place(strip.solutions, row, column, i), piece[i]);
    });
  }

  void solve_rows(KernelBuilder& builder, const SystemStrip& strip, const Matrix& packed, Value first) const {
    const auto load_row = [&](Value row) {
      std::vector<Number> all(vectors);
      for (int v = 0; v < vectors; ++v) all[v] = packed.load(packed.at(row, v * lanes), lanes);
      return all;
    };
    std::array<Value, rows> numbers;
    std::array<std::vector<NumberVariable>, rows> sums;
    for (int r = 0; r < rows; ++r) {
      numbers[r] = strip.clamped(first + r);
      for (const Number& x : load_row(first + r)) sums[r].emplace_back(x);
    }
    const auto update = [&](int from, Value k, const std::vector<Number>& solved) {
      for (int r = from; r < rows; ++r) {
        const Number coefficient = math::splat(strip.coefficient(numbers[r], k), lanes);
        for (int v = 0; v < vectors; ++v) sums[r][v].set(less_product(sums[r][v].get(), coefficient, solved[v]));
      }
    };
    builder.for_range(0, first, 1, [&](Value k) { update(0, k, load_row(k)); });
    for (int r = 0; r < rows; ++r) {
      const Number diagonal = strip.coefficient(numbers[r], numbers[r]);
      std::vector<Number> solved(vectors);
      for (int v = 0; v < vectors; ++v) {
        solved[v] = strip.finished(sums[r][v].get(), diagonal);
        packed.store(first + r, v * lanes, solved[v]);
      }
      update(r + 1, numbers[r], solved);
    }
  }
};

/// The threads stand `down` by `across`. Each has every `down`-th row of one column in its registers. In each phase,
/// one thread of a column finishes the rows of the first register, and the other registers take their updates and move
/// up.
struct GpuSubstitution {
  BlockSystem system;
  int registers;
  int down;
  int across;

  void build(KernelBuilder& builder) const {
    start_early_if_possible(builder);
    const SystemStrip strip(builder, system, across);
    const DType dtype = system.sides.dtype;
    const Matrix staged =
        Matrix::scratch(builder, dtype, registers * down, down + builder.target.vector_bytes / itemsize(dtype));
    const Matrix finished = Matrix::scratch(builder, dtype, down, across);
    const Value row = builder.thread() / across;
    const Value member = builder.thread() % across;
    const Value column = strip.first + convert(member, int64);
    std::vector<NumberVariable> x;
    x.reserve(registers);
    for (int r = 0; r < registers; ++r)
      x.emplace_back(strip.sides.load(strip.clamped(row + r * down), min(column, strip.end - 1)));

    // Each thread fetches its share of the triangle a phase ahead.
    const int in_row = std::max(down / across, 1);
    const auto place = [&](int share) {
      return std::pair(row + share / in_row * down, member + share % in_row * across);
    };
    const auto fetch = [&](int share, Value top) {
      const auto [i, k] = place(share);
      return strip.coefficient(strip.clamped(top + i), strip.clamped(top + min(k, i)));
    };
    std::vector<NumberVariable> next;
    while (length(next) < registers * in_row) next.emplace_back(fetch(length(next), row.like(0)));

    builder.for_range(0, strip.size, down, [&](Value top) {
      for (int share = 0; share < length(next); ++share) {
        const auto [i, k] = place(share);
        staged.store(i, k, next[share].get(), across > down ? k < down : Value());
        next[share].set(fetch(share, top + down));
      }
      finished.store(row, member, x[0].get());
      builder.barrier();
      builder.if_then(row == 0, [&] { finish_rows(strip, staged, finished, member); });
      builder.barrier();
      strip.solutions.store(top + row, column, finished.load(row, member),
                            (top + row < strip.size) & (column < strip.end));
      const std::vector<Number> solved = load_column(finished, member);
      for (int r = 1; r < registers; ++r) {
        Number sum = x[r].get();
        for (int k = 0; k < down; ++k) sum = less_product(sum, staged.load(row + r * down, k), solved[k]);
        x[r - 1].set(sum);
      }
      builder.barrier();
    });
  }

  std::vector<Number> load_column(const Matrix& x, Value column) const {
    std::vector<Number> all(down);
    for (int i = 0; i < down; ++i) all[i] = x.load(i, column);
    return all;
  }

  void finish_rows(const SystemStrip& strip, const Matrix& lower, const Matrix& x, Value column) const {
    std::vector<Number> own = load_column(x, column);
    for (int k = 0; k < down; ++k) {
      own[k] = strip.finished(own[k], lower.load(k, k));
      for (int i = k + 1; i < down; ++i) own[i] = less_product(own[i], lower.load(i, k), own[k]);
    }
    for (int i = 0; i < down; ++i) x.store(i, column, own[i]);
  }
};

/// The same rows from the last to the first, and likewise the columns if `with_columns`.
Tensor turned_over(Tensor x, bool with_columns) {
  for (int axis = 1; axis <= (with_columns ? 2 : 1); ++axis) {
    x.view.offset += (x.view.shape[axis] - 1) * x.view.strides[axis];
    x.view.strides[axis] *= -1;
  }
  return x;
}

}  // namespace

void plan_block_substitution(Plan& plan, const Multiplicand& lower, Diagonal diagonal, const Tensor& sides,
                             const Tensor& x) {
  if (x.size() == 0) return;
  const Target& target = plan.target;
  const int64_t size = x.view.shape[1];
  const int64_t columns = x.view.shape[2];
  LaunchBuilder launch(plan, "substitute", 0, x.size() * ceil_div(size, 8));
  const auto pass_system = [&](int width) {
    launch.groups = x.view.shape[0] * ceil_div(columns, width);
    return BlockSystem{.lower = read_stack(launch, lower.matrices),
                       .sides = read_stack(launch, sides),
                       .solutions = write_stack(launch, x),
                       .size = launch.pass(size),
                       .columns = launch.pass(columns),
                       .strips = launch.pass(ceil_div(columns, width)),
                       .diagonal = diagonal,
                       .is_conjugated = lower.is_conjugated && is_complex(x.dtype)};
  };
  if (!target.is_gpu()) {
    const int lanes = columns == 1 ? 1 : cpu_lanes(x.dtype, block_side, target);
    const int most_vectors = (target.vector_bytes < 64 ? 2 : 4) / (is_complex(x.dtype) ? 2 : 1);
    const int vectors = columns > 2 * lanes ? most_vectors : 1;
    const auto are_neighbours = [&](int axis) { return sides.view.strides[axis] == 1 && x.view.strides[axis] == 1; };
    const Contiguous contiguous = lanes == 1 || are_neighbours(2) ? Contiguous::along_rows
                                  : are_neighbours(1)             ? Contiguous::along_columns
                                                                  : Contiguous::neither;
    return launch.finish(CpuSubstitution{pass_system(lanes * vectors), lanes, vectors, contiguous});
  }
  const int side = size > 32 ? block_side : static_cast<int>(std::max<int64_t>(ceil_pow2(size), 8));
  // Complex numbers would take too much code and shared memory with more.
  const int down = std::min({side, is_complex(x.dtype) ? 8 : 16, target.max_group_size});
  const int wanted = side == block_side || columns > 4 ? 16 : 4;
  const int across = std::min(wanted, target.max_group_size / down);
  launch.group_size = down * across;
  launch.finish(GpuSubstitution{pass_system(across), side / down, down, across});
}

void plan_substitution(Plan& plan, const Multiplicand& triangle, linalg::Triangle which, const Tensor& x) {
  const int64_t size = x.view.shape[1];
  const Span columns{0, x.view.shape[2]};
  const int64_t blocks = ceil_div(size, block_side);
  for (int64_t step = 0; step < blocks; ++step) {
    const int64_t first = (which.upper ? blocks - 1 - step : step) * block_side;
    const Span rows{first, std::min(first + block_side, size)};
    const Span solved = which.upper ? Span{rows.end, size} : Span{0, rows.first};
    Tensor own = submatrix(x, rows, columns);
    plan_subtract_product(plan, own, {submatrix(triangle.matrices, rows, solved), triangle.is_conjugated},
                          submatrix(x, solved, columns));
    Multiplicand lower{submatrix(triangle.matrices, rows, rows), triangle.is_conjugated};
    if (which.upper) {
      lower.matrices = turned_over(lower.matrices, true);
      own = turned_over(own, false);
    }
    plan_block_substitution(plan, lower, which.unit_diagonal ? Diagonal::ones : Diagonal::divides, own, own);
  }
}

}  // namespace isobit::ops::triangular
