#include "isobit/linalg.h"
#include "ops/arguments.h"
#include "ops/linalg/eig/team.h"
#include "ops/linalg/matrices.h"
#include "ops/linalg/orthogonal/steps.h"

namespace isobit {
namespace ops::orthogonal {
namespace {

enum class EigPhase : std::uint8_t { all, balance, reflector, columns, rows, iteration, eigenpairs };

struct EigKernel {
  DType dtype;
  EigPhase phase;
  int lanes;
  EigMemories memories;
  Argument size;
  /// Those that share a matrix.
  Argument groups;
  /// The column that is being reduced.
  Argument column;

  void build(KernelBuilder& builder) const {
    const EigTeam team(builder, dtype, memories, builder.argument(size), builder.argument(groups));
    const auto run = [&](EigPhase which, const std::function<void()>& work) {
      if (phase == which || phase == EigPhase::all) work();
      if (phase == EigPhase::all) meet(builder);
    };
    const auto reduce_column = [&](Value j) {
      run(EigPhase::reflector, [&] { make_column_reflector(team, j); });
      run(EigPhase::columns, [&] { reflect_columns(team, j, lanes); });
      run(EigPhase::rows, [&] { reflect_rows(team, j); });
    };
    run(EigPhase::balance, [&] { balance(team); });
    if (phase == EigPhase::all) {
      builder.for_range(0, team.size - 2, 1, reduce_column);
    } else {
      reduce_column(builder.argument(column));
    }
    run(EigPhase::iteration, [&] {
      iterate(team, lanes);
      meet(builder);
      split_blocks(team);
    });
    run(EigPhase::eigenpairs, [&] { store_eigenpairs(team, lanes); });
  }
};

class EigPlanner {
 public:
  EigPlanner(Plan& plan, const Tensor& input, Tensors results)
      : plan_(plan),
        input_(input),
        results_(results),
        count_(input.view.shape[0]),
        size_(input.view.shape[1]),
        has_vectors_(results.size() > 1),
        lanes_(row_lanes(plan.target, input.dtype)),
        work_(planes(size_, has_vectors_ ? 2 * size_ : size_, input.dtype)),
        notes_(planes(note_count, size_, input.dtype)),
        ledger_(plan.temporary({count_, entry_count, size_}, int32)),
        schur_(has_vectors_ ? planes(2 * size_, size_, results[0].dtype) : Tensor()),
        solutions_(has_vectors_ ? planes(2 * size_, round_up(size_, lanes_), results[0].dtype) : Tensor()),
        found_(planes(1, size_, results[0].dtype)) {}

  void plan() const {
    const bool is_gpu = plan_.target.is_gpu();
    // Some compilers take far longer over a kernel with barriers than more threads would save on a tiny matrix.
    const int for_small = size_ <= 12 && !plan_.target.has_shuffles ? 1 : 32;
    const int threads = std::min(plan_.target.max_group_size, size_ <= 48 ? for_small : 256);
    if (size_ <= 128 || count_ >= (is_gpu ? plan_.target.multiprocessors : plan_.target.cores))
      return add_launch(EigPhase::all, {threads, lanes_});

    // The phases that can be shared out then get many groups.
    const int warp = std::min(threads, 32);
    const int strip = is_gpu ? 1 : 4 * lanes_;
    add_launch(EigPhase::balance, {threads});
    for (int64_t j = 0; j < size_ - 2; ++j) {
      add_launch(EigPhase::reflector, {1}, j);
      add_launch(EigPhase::columns, {warp, strip, ceil_div(work_.view.shape[2] - j - 1, warp * strip)}, j);
      add_launch(EigPhase::rows, {warp, 1, ceil_div(size_, 32)}, j);
    }
    add_launch(EigPhase::iteration, {threads, is_gpu ? 4 : lanes_});
    add_launch(EigPhase::eigenpairs, {warp, lanes_, ceil_div(size_, warp * lanes_)});
  }

 private:
  struct Sharing {
    int threads;
    int lanes = 1;
    int64_t groups = 1;
  };

  Tensor planes(int64_t rows, int64_t columns, DType dtype) const {
    return padded_temporary(plan_, count_, is_complex(dtype) ? 2 * rows : rows, columns, part_dtype(dtype));
  }

  void add_launch(EigPhase phase, Sharing sharing, int64_t column = 0) const {
    LaunchBuilder launch(plan_, "eig", count_ * sharing.groups, input_.size() * size_);
    launch.group_size = sharing.threads;
    const auto written = [&](const Tensor& x) { return pass_stack(launch, x, true); };
    launch.finish(EigKernel{.dtype = input_.dtype,
                            .phase = phase,
                            .lanes = sharing.lanes,
                            .memories = {pass_stack(launch, input_, false), written(work_), written(notes_),
                                         written(ledger_), written(schur_), written(solutions_), written(found_),
                                         written(results_[0]), written(has_vectors_ ? results_[1] : Tensor())},
                            .size = launch.pass(size_),
                            .groups = launch.pass(sharing.groups),
                            .column = launch.pass(column)});
  }

  Plan& plan_;
  const Tensor& input_;
  Tensors results_;
  int64_t count_;
  int64_t size_;
  bool has_vectors_;
  int lanes_;
  Tensor work_;
  Tensor notes_;
  Tensor ledger_;
  Tensor schur_;
  Tensor solutions_;
  Tensor found_;
};

/// The results are the eigenvalues, and perhaps the eigenvectors.
struct GeneralEigenpairs {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    EigPlanner(plan, operands[0], results).plan();
  }
};

std::vector<Array> record_eig(std::string_view name, const Array& x, bool has_vectors) {
  const Matrices a = Matrices::square(name, x);
  const DType dtype = part_dtype(a.stack.dtype()) == float32 ? complex64 : complex128;
  graph::Op op{std::string(name), {{{a.count(), a.rows()}, dtype}}, GeneralEigenpairs{}};
  if (has_vectors) op.results.push_back({a.stack.shape(), dtype});
  std::vector<Array> results;
  for (const graph::Ref& result : graph::record(std::move(op), {a.stack.impl()}, x.device().impl()))
    results.push_back(a.in_batch(Array(result)));
  return results;
}

}  // namespace
}  // namespace ops::orthogonal

linalg::Eigenpairs linalg::eig(const Array& x) {
  const std::vector<Array> results = ops::orthogonal::record_eig("eig", x, true);
  return {results[0], results[1]};
}

Array linalg::eigvals(const Array& x) { return ops::orthogonal::record_eig("eigvals", x, false)[0]; }

}  // namespace isobit
