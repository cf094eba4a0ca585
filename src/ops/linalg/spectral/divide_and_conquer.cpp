#include "ops/linalg/orthogonal/steps.h"
#include "ops/linalg/products.h"
#include "ops/linalg/spectral/merge.h"

// The levels of merges. A matrix of vectors is block diagonal, and each of its rows holds only its own block's columns.
namespace isobit::ops::spectral {
namespace {

using namespace orthogonal;

/// Up to this width, a kernel of ours multiplies a level's blocks sooner than matmul's tiles do. The bits are the same.
constexpr int64_t widest_plain_product = 64;

/// Makes the blocks of one column.
struct LeavesKernel {
  MergeLevel level;
  int band;
  StackArgument right;
  StackArgument left;

  void build(KernelBuilder& builder) const {
    MergeBlock::each(builder, level, [&](const MergeBlock& block) {
      const Value at = 2 * block.matrix * block.matrix_size + block.start;
      const Value diagonal = builder.load({band, at});
      const Value after = builder.load({band, at + block.matrix_size});
      const Value before = builder.load({band, at + block.matrix_size - 1, {}, block.start > 0});
      const Value is_last = block.start == block.matrix_size - 1;
      const Value one = block.real(1);
      block.store(Real::value, block.zero(),
                  block.is_singular() ? select(is_last, abs(diagonal), -1) : diagonal - abs(before) - abs(after));
      block.store(Real::first, block.zero(), one);
      block.store(Real::last, block.zero(), one);
      const auto store_vector = [&](const StackArgument& stack, Value x) {
        if (stack.exists())
          MatrixAccess(builder, stack, level.dtype, block.matrix).store(block.start, block.zero(), {x});
      };
      store_vector(right, one);
      store_vector(left, select(is_last & (diagonal < 0), -1, one));
    });
  }
};

/// For a step that needs nothing but the state.
struct MergeStepKernel {
  MergeLevel level;
  void (*step)(const MergeBlock&);

  void build(KernelBuilder& builder) const { MergeBlock::each(builder, level, step); }
};

struct DeflateKernel {
  MergeLevel level;
  int band;

  void build(KernelBuilder& builder) const {
    MergeBlock::each(builder, level, [&](const MergeBlock& block) { deflate_poles(block, band); });
  }
};

struct FormVectorsKernel {
  MergeLevel level;
  StackArgument right;
  StackArgument left;

  void build(KernelBuilder& builder) const {
    MergeBlock::each(builder, level, [&](const MergeBlock& block) { form_vectors(block, right, left); });
  }
};

/// Multiplies the vectors of each block's halves by the merge's. A block with no right half is copied.
struct PlainProductKernel {
  MergeLevel level;
  StackArgument halves;
  StackArgument merged;
  StackArgument product;

  void build(KernelBuilder& builder) const {
    MergeBlock::each(builder, level, [&](const MergeBlock& block) {
      const auto access = [&](const StackArgument& stack) {
        return MatrixAccess(builder, stack, level.dtype, block.matrix);
      };
      const MatrixAccess a = access(halves);
      const MatrixAccess b = access(merged);
      const MatrixAccess c = access(product);
      const Value inside = block.size - block.slot;
      builder.for_range(block.start, block.start + block.size, 1, [&](Value row) {
        const Value first = row & -block.half;
        const ir::Variable sum(block.real(0));
        const auto multiply = [&] {
          builder.for_range(0, min(block.half, block.matrix_size - first), 1, [&](Value k) {
            sum.set(fma(a.load(row, k).real, b.load(first + k, block.slot, inside, level.lanes).real, sum.get()));
          });
        };
        builder.if_then(block.size > block.half, multiply,
                        [&] { sum.set(a.load(row, block.slot, inside, level.lanes).real); });
        c.store(row, block.slot, {sum.get() + 0}, inside);
      });
    });
  }
};

/// Copies rows with their columns in the final order.
struct ArrangeKernel {
  Spectrum spectrum;
  DType dtype;
  int wholes;
  StackArgument from;
  StackArgument to;
  Argument rows;
  Argument size;

  void build(KernelBuilder& builder) const {
    const Value columns = builder.argument(size);
    const auto [matrix, row] = block::divide(builder.group(), builder.argument(rows));
    const MatrixAccess source(builder, from, part_dtype(dtype), matrix);
    const MatrixAccess result(builder, to, dtype, matrix);
    const Value order = (matrix * static_cast<int>(Whole::count) + static_cast<int>(Whole::order)) * columns;
    builder.for_range(builder.thread_id(int64), columns, builder.threads(), [&, row = row](Value column) {
      const Value rank = spectrum == Spectrum::eigenvalues ? column : columns - 1 - column;
      const Value x = source.load(row, builder.load({wholes, order + rank})).real;
      result.store(row, column, number_like(zero_of(builder, dtype), x));
    });
  }
};

/// The right or the left vectors while they are computed.
struct GrowingVectors {
  Tensor of_blocks{};
  Tensor of_merges{};
};

class MergePlanner {
 public:
  MergePlanner(Plan& plan, Spectrum spectrum, const Tensor& band, const Decomposition& results)
      : plan_(plan),
        spectrum_(spectrum),
        band_(band),
        count_(band.view.shape[0]),
        size_(band.view.shape[2]),
        reals_(plan.temporary({count_, static_cast<int>(Real::count), size_}, band.dtype)),
        wholes_(plan.temporary({count_, static_cast<int>(Whole::count), size_}, int32)) {
    const auto square = [&] { return padded_temporary(plan, count_, size_, size_, band.dtype); };
    if (results.right.exists()) spare_ = square();
    if (results.right.exists()) right_ = {square(), square()};
    if (results.left.exists()) left_ = {square(), square()};
  }

  void make_leaves() {
    launch("leaves", 1, size_, Threads::one, [&](LaunchBuilder& on, const MergeLevel& level) {
      return LeavesKernel{level, on.read(band_), pass_stack(on, right_.of_blocks, true),
                          pass_stack(on, left_.of_blocks, true)};
    });
  }

  void merge(int64_t width) {
    const int64_t blocks = ceil_div(size_ - width / 2, width);
    launch_step("rank_values", width, blocks, rank_values);
    launch("deflate_poles", width, blocks, Threads::one,
           [&](LaunchBuilder& on, const MergeLevel& level) { return DeflateKernel{level, on.read(band_)}; });
    launch_step("find_roots", width, blocks, find_roots);
    launch_step("fit_weights", width, blocks, fit_weights);
    launch("form_vectors", width, blocks, Threads::all, [&](LaunchBuilder& on, const MergeLevel& level) {
      return FormVectorsKernel{level, pass_stack(on, right_.of_merges, true), pass_stack(on, left_.of_merges, true)};
    });
    for (GrowingVectors* side : {&right_, &left_}) {
      if (!side->of_blocks.exists()) continue;
      multiply(width, *side, spare_);
      std::swap(side->of_blocks, spare_);
    }
  }

  void finish(const Decomposition& results) {
    launch_step("rank_values", size_, 1, rank_values);
    constexpr int values = static_cast<int>(Real::value);
    arrange(submatrix(reals_, {values, values + 1}, {0, size_}), results.values);
    arrange(right_.of_blocks, results.right);
    arrange(left_.of_blocks, results.left);
  }

 private:
  /// Whether one thread takes a block, or each slot has a lane.
  enum class Threads : std::uint8_t { one, all };

  void launch(std::string_view name, int64_t width, int64_t blocks, Threads threads, const auto& make_kernel) {
    // Small groups spread the few threads of a level over a GPU.
    const int group_size = std::min(plan_.target.max_group_size, 32);
    const int lanes = threads == Threads::one ? 1 : orthogonal::row_lanes(plan_.target, band_.dtype);
    const int64_t slots = threads == Threads::one ? 1 : std::min(width, size_);
    const int64_t pieces = ceil_div(slots, lanes);
    const int64_t items = count_ * blocks * pieces;
    LaunchBuilder on(plan_, name, ceil_div(items, group_size), count_ * blocks * slots * width);
    on.group_size = group_size;
    const MergeLevel level{spectrum_,      band_.dtype,    lanes,           on.write(reals_), on.write(wholes_),
                           on.pass(size_), on.pass(width), on.pass(blocks), on.pass(pieces),  on.pass(items)};
    on.finish(make_kernel(on, level));
  }

  void launch_step(std::string_view name, int64_t width, int64_t blocks, void (*step)(const MergeBlock&)) {
    launch(name, width, blocks, Threads::all,
           [&](LaunchBuilder& /*on*/, const MergeLevel& level) { return MergeStepKernel{level, step}; });
  }

  void multiply(int64_t width, const GrowingVectors& side, const Tensor& product) {
    if (width <= widest_plain_product) {
      return launch("merge_vectors", width, ceil_div(size_, width), Threads::all,
                    [&](LaunchBuilder& on, const MergeLevel& level) {
                      return PlainProductKernel{level, pass_stack(on, side.of_blocks, false),
                                                pass_stack(on, side.of_merges, false), pass_stack(on, product, true)};
                    });
    }
    // For some consecutive halves that have `rows` each, in blocks of `columns`.
    const auto multiply_halves = [&](int64_t first, int64_t halves, int64_t rows, int64_t columns) {
      const auto view = [&](const Tensor& x, int64_t of_columns) {
        const int64_t pitch = x.view.strides[1];
        return Tensor{x.slot,
                      x.dtype,
                      {{count_, halves, rows, of_columns}, {x.view.strides[0], rows * pitch, pitch, 1}, first * pitch}};
      };
      plan_product(plan_, view(product, columns), view(side.of_blocks, rows), view(side.of_merges, columns));
    };
    const int64_t half = width / 2;
    const int64_t rest = size_ % width;
    multiply_halves(0, size_ / width * 2, half, width);
    if (rest <= half) {
      const auto corner = [&](const Tensor& x) { return submatrix(x, {size_ - rest, size_}, {0, rest}); };
      return plan_copy(plan_, corner(product), corner(side.of_blocks));
    }
    multiply_halves(size_ - rest, 1, half, rest);
    multiply_halves(size_ - rest + half, 1, rest - half, rest);
  }

  void arrange(const Tensor& from, const Tensor& to) {
    if (!to.exists()) return;
    const int64_t rows = from.view.shape[1];
    LaunchBuilder on(plan_, "arrange_columns", count_ * rows, from.size());
    on.finish(ArrangeKernel{spectrum_, to.dtype, on.read(wholes_), pass_stack(on, from, false),
                            pass_stack(on, to, true), on.pass(rows), on.pass(size_)});
  }

  Plan& plan_;
  Spectrum spectrum_;
  const Tensor& band_;
  int64_t count_;
  int64_t size_;
  Tensor reals_;
  Tensor wholes_;
  GrowingVectors right_;
  GrowingVectors left_;
  /// The next product goes here.
  Tensor spare_;
};

}  // namespace

void plan_divide_and_conquer(Plan& plan, Spectrum spectrum, const Tensor& band, const Decomposition& results) {
  const Plan::Scope scope(plan);
  MergePlanner planner(plan, spectrum, band, results);
  planner.make_leaves();
  for (int64_t width = 2; width / 2 < band.view.shape[2]; width *= 2) planner.merge(width);
  planner.finish(results);
}

}  // namespace isobit::ops::spectral
