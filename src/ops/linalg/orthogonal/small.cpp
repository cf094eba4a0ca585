#include "ops/linalg/orthogonal/steps.h"

namespace isobit::ops::orthogonal {
namespace {

/// A team of threads factors one matrix in scratch memory. Each thread has some of its columns, as single ones on a GPU
/// and as one vector on a CPU.
struct SmallQr {
  DType dtype;
  /// No matrix has more rows or columns.
  int side;
  int lanes;
  int team_size;
  /// How many matrices a team takes, one after another.
  int turns;
  StackArgument a;
  StackArgument q;
  StackArgument r;
  StackArgument vectors;
  StackArgument taus;
  Argument count;
  /// The rows and the columns of `a`, the columns of `q`, and the rows of `r`.
  ir::ArgumentList sizes;

  void build(KernelBuilder& builder) const;
};

class SmallQrBody {
 public:
  SmallQrBody(KernelBuilder& builder, const SmallQr& kernel)
      : builder_(builder),
        kernel_(kernel),
        teams_(builder.threads() / kernel.team_size),
        scratch_(builder, kernel.dtype, teams_ * kernel.side * (kernel.side + extra_rows)),
        q_column_(builder, kernel.dtype, kernel.side * kernel.lanes, false),
        sizes_(builder.arguments(kernel.sizes, int32)),
        rows_(sizes_[0]),
        columns_(sizes_[1]),
        steps_(min(rows_, columns_)),
        team_(builder.thread() / kernel.team_size) {}

  void build() {
    const Value count = builder_.argument(kernel_.count);
    const Value first = builder_.group() * (teams_ * kernel_.turns);
    builder_.for_range(first, min(first + teams_ * kernel_.turns, count), teams_, [&](Value of_first_team) {
      // A team past the end repeats the last matrix, and stores nothing.
      const Value own = of_first_team + convert(team_, int64);
      matrix_ = min(own, count - 1);
      exists_ = own < count;
      for_own(columns_, [&](Value column) { load(column); });
      builder_.for_range(0, steps_, 1, [&](Value j) {
        meet(builder_);
        for_own(columns_, [&](Value column) { reflect(j, column); });
      });
      meet(builder_);
      for_own(columns_, [&](Value column) { finish(column); });
      meet(builder_);
      if (kernel_.q.exists()) for_own(sizes_[2], [&](Value column) { form(column); });
    });
  }

 private:
  /// Below a matrix lie its columns' largest parts, and the taus and the inverse heads of its reflectors.
  enum ExtraRow : std::uint8_t { largest_row, tau_row, inverse_row, extra_rows };

  void for_own(Value end, const std::function<void(Value)>& visit) const {
    builder_.for_range(builder_.thread() % kernel_.team_size, end, kernel_.team_size * kernel_.lanes, visit);
  }
  Value place(ir::Input row, Value column) const {
    return (team_ * (kernel_.side + extra_rows) + row) * kernel_.side + column;
  }
  Number own_part(ir::Input row, Value column) const { return scratch_.load(place(row, column), kernel_.lanes); }
  Value numbers(Value column) const { return builder_.lane_numbers({int32, kernel_.lanes}) + column; }
  Number zeros() const { return zero_of(builder_, kernel_.dtype, kernel_.lanes); }
  void store(const StackArgument& stack, Value row, Value column, Value end, const Number& x) const {
    MatrixAccess(builder_, stack, kernel_.dtype, matrix_).store(row, column, x, select(exists_, end - column, 0));
  }

  void load(Value column) const {
    const MatrixAccess a(builder_, kernel_.a, kernel_.dtype, matrix_);
    const ir::Variable largest(zeros().real);
    builder_.for_range(0, rows_, 1, [&](Value row) {
      const Number x = a.load(row, column, columns_ - column, kernel_.lanes);
      largest.set(max(largest.get(), largest_part(x)));
      scratch_.store(place(row, column), x);
    });
    scratch_.store(place(kernel_.side + largest_row, column), number_like(zeros(), largest.get()));
    for (const int row : {tau_row, inverse_row}) scratch_.store(place(kernel_.side + row, column), zeros());
    builder_.for_range(0, rows_, 1, [&](Value row) {
      scratch_.store(place(row, column), scaled_column(own_part(row, column), {largest.get()}));
    });
  }

  /// Applies reflector j to the columns after it, and stores row j of R. Column j itself stays as it is.
  void reflect(Value j, Value column) const {
    const NumberVariable dot(zeros());
    const ir::Variable squares(zero_of(builder_, kernel_.dtype).real);
    builder_.for_range(j + 1, rows_, 1, [&](Value row) {
      const Number x = scratch_.load(place(row, j));
      dot.set(multiply_add(conjugate(x), own_part(row, column), dot.get()));
      squares.set(add_square(x, squares.get()));
    });
    const Reflector reflector(scratch_.load(place(j, j)), squares.get());
    const Number first = own_part(j, column);
    const Number multiple = reflector.multiple(first, dot.get() + zeros());
    const Value is_later = numbers(column) > j;
    const Number element =
        select_number(is_later, multiply_add(-reflector.head, multiple, first), number_like(first, reflector.beta));
    const Number unscaled = unscaled_column(element, own_part(kernel_.side + largest_row, column));
    store(kernel_.r, j, column, columns_, select_number(numbers(column) < j, zeros(), unscaled));

    builder_.if_then(any(is_later), [&] {
      builder_.for_range(j + 1, rows_, 1, [&](Value row) {
        const Number old = own_part(row, column);
        scratch_.store(place(row, column),
                       select_number(is_later, multiply_add(-scratch_.load(place(row, j)), multiple, old), old));
      });
    });
    const Value is_own = any(numbers(column) == j);
    scratch_.store(place(kernel_.side + tau_row, j), reflector.tau, is_own);
    scratch_.store(place(kernel_.side + inverse_row, j), reflector.head_inverse, is_own);
  }

  /// Turns the columns into the reflectors' vectors.
  void finish(Value column) const {
    builder_.for_range(steps_, sizes_[3], 1, [&](Value row) { store(kernel_.r, row, column, columns_, zeros()); });
    const Number inverse = own_part(kernel_.side + inverse_row, column);
    builder_.for_range(0, rows_, 1, [&](Value row) {
      const Number v = select_number(numbers(column) < row, own_part(row, column) * inverse, identity(row, column));
      scratch_.store(place(row, column), v);
      if (kernel_.vectors.exists()) store(kernel_.vectors, row, column, steps_, v);
    });
    if (kernel_.taus.exists())
      store(kernel_.taus, column.like(0), column, steps_, own_part(kernel_.side + tau_row, column));
  }

  Number identity(Value row, Value column) const {
    return number_like(zeros(), select(numbers(column) == row, 1, zeros().real));
  }

  /// Applies the reflectors to columns of the identity, from the last to the first.
  void form(Value column) const {
    const int lanes = kernel_.lanes;
    builder_.for_range(0, rows_, 1, [&](Value row) { q_column_.store(row * lanes, identity(row, column)); });
    builder_.for_range(0, steps_, 1, [&](Value done) {
      const Value j = steps_ - 1 - done;
      const NumberVariable dot(zeros());
      builder_.for_range(j, rows_, 1, [&](Value row) {
        dot.set(multiply_add(conjugate(scratch_.load(place(row, j))), q_column_.load(row * lanes, lanes), dot.get()));
      });
      const Number multiple = scratch_.load(place(kernel_.side + tau_row, j)) * dot.get();
      builder_.for_range(j, rows_, 1, [&](Value row) {
        q_column_.store(row * lanes,
                        multiply_add(-scratch_.load(place(row, j)), multiple, q_column_.load(row * lanes, lanes)));
      });
    });
    builder_.for_range(
        0, rows_, 1, [&](Value row) { store(kernel_.q, row, column, sizes_[2], q_column_.load(row * lanes, lanes)); });
  }

  KernelBuilder& builder_;
  const SmallQr& kernel_;
  int teams_;
  NumberScratch scratch_;
  NumberScratch q_column_;
  std::vector<Value> sizes_;
  Value rows_;
  Value columns_;
  Value steps_;
  Value team_;
  Value matrix_;
  Value exists_;
};

void SmallQr::build(KernelBuilder& builder) const { SmallQrBody(builder, *this).build(); }

}  // namespace

void plan_small_qr(Plan& plan, const Tensor& a, const Tensor& q, const Tensor& r, const Reflectors& reflectors) {
  const Shape& shape = a.view.shape;
  const bool is_gpu = plan.target.is_gpu();
  const int side = std::max(static_cast<int>(ceil_pow2(std::max(shape[1], shape[2]))), 4);
  const int team_size = std::min(side, plan.target.max_group_size);
  const int fitting = plain_shared_bytes / 2 / (side * side * itemsize(a.dtype));
  const int teams = std::min(fitting, std::min(plan.target.max_group_size, 128) / team_size);
  const int turns = is_gpu ? 1 : std::max(2048 / (side * side), 1);
  LaunchBuilder launch(plan, "small_qr", ceil_div(shape[0], teams * turns), a.size() * side / 4);
  launch.group_size = teams * team_size;
  launch.finish(
      SmallQr{.dtype = a.dtype,
              .side = side,
              .lanes = is_gpu ? 1 : side,
              .team_size = team_size,
              .turns = turns,
              .a = pass_stack(launch, a, false),
              .q = pass_stack(launch, q, true),
              .r = pass_stack(launch, r, true),
              .vectors = pass_stack(launch, reflectors.vectors, true),
              .taus = pass_stack(launch, reflectors.taus, true),
              .count = launch.pass(shape[0]),
              .sizes = launch.pass_each(Shape{shape[1], shape[2], q.exists() ? q.view.shape[2] : 0, r.view.shape[1]})});
}

}  // namespace isobit::ops::orthogonal
