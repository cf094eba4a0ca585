#include "block/scratch.h"
#include "math/floats.h"
#include "ops/linalg/orthogonal/steps.h"

namespace isobit::ops::orthogonal {
namespace {

/// Pass j goes once through a packed copy of the rows. It applies reflector j - 1, and finds the dot products of
/// column j with all the others. A group that has all the rows makes all the passes. Otherwise each pass is a launch.
struct PanelPasses {
  DType dtype;
  int width;
  PanelArguments panel;
  /// A row has all its real parts first.
  int packed;
  /// Each group's dot products, laid out as such rows. Even and odd passes have their own.
  int dots;
  Argument groups;
  Argument group_rows;
  Argument first_pass;
  Argument end_pass;

  void build(KernelBuilder& builder) const;
};

class PanelPassesBody {
 public:
  PanelPassesBody(KernelBuilder& builder, const PanelPasses& kernel)
      : builder_(builder),
        kernel_(kernel),
        groups_(builder.argument(kernel.groups)),
        matrix_(builder.group() / groups_),
        member_(builder.group() % groups_),
        rows_(builder.argument(kernel.panel.rows)),
        column_count_(builder.argument(kernel.panel.column_count)),
        columns_(builder, kernel.panel.columns, kernel.dtype, matrix_),
        vectors_(builder, kernel.panel.vectors, kernel.dtype, matrix_),
        zeros_(zero_of(builder, kernel.dtype, kernel.width)),
        tree_(block::fields_of(zeros_), kernel.width, int64_t{1} << 40, math::sum_reduction.combine) {}

  void build() {
    builder_.for_range(builder_.argument(kernel_.first_pass), builder_.argument(kernel_.end_pass), 1,
                       [&](Value j) { builder_.if_then(j == 0, [&] { pack(j); }, [&] { reflect(j); }); });
  }

 private:
  static constexpr int rows_ahead = 8;

  Value start_of(Value row) const { return row * (kernel_.width * (zeros_.is_complex() ? 2 : 1)); }
  Number load(int memory, Value place, int lanes) const {
    return {builder_.load({memory, place}, lanes),
            zeros_.is_complex() ? builder_.load({memory, place + kernel_.width}, lanes) : Value()};
  }
  void store(int memory, Value place, const Number& x) const {
    // Only arithmetic reads these.
    builder_.store({memory, place}, math::never_nan(x.real));
    if (x.is_complex()) builder_.store({memory, place + kernel_.width}, math::never_nan(x.imag));
  }
  Value packed_row(Value row) const { return start_of(matrix_ * rows_ + row); }
  Value dots_of(Value pass, Value member) const { return start_of((matrix_ * 2 + (pass & 1)) * groups_ + member); }

  /// Gives each of the group's rows from j on its new value, and leaves their dot products for the next pass.
  void pass(Value j, const std::function<Number(Value)>& renewed) {
    const auto renew = [&](Value row) {
      const Number x = renewed(row);
      store(kernel_.packed, packed_row(row), x);
      return x;
    };
    builder_.if_then((member_ == 0) & (j < rows_), [&] { renew(j); });
    const Value first = member_ * builder_.argument(kernel_.group_rows);
    const Value end = min(first + builder_.argument(kernel_.group_rows), rows_);
    const Value runs = block::divide_up(end - first, run_rows);
    const Value column = min(j, kernel_.width - 1);
    builder_.for_range(0, runs, 1, [&](Value run) {
      const Value start = first + run * run_rows;
      const NumberVariable dots(zeros_);
      builder_.for_range(max(start, j + 1), min(start + run_rows, end), 1, [&](Value row) {
        const Number elements = renew(row);
        dots.set(multiply_add(conjugate(load(kernel_.packed, packed_row(row) + column, 1)), elements, dots.get()));
      });
      tree_.push(run, run.like(0), block::fields_of(dots.get()));
    });
    store(kernel_.dots, dots_of(j, member_), block::number_of(tree_.total(runs, runs.like(0))));
  }

  void pack(Value j) {
    pass(j, [&](Value row) {
      for (int column = 0; column < kernel_.width; column += 64 / itemsize(kernel_.dtype))
        columns_.prefetch(row + rows_ahead, row.like(column));
      return columns_.load(row, row.like(0), column_count_, kernel_.width);
    });
  }

  void reflect(Value pass_number) {
    const Value j = pass_number - 1;
    const Value zero = j.like(0);
    builder_.for_range(0, groups_, 1, [&](Value member) {
      tree_.push(member, zero, block::fields_of(load(kernel_.dots, dots_of(j, member), kernel_.width)));
    });
    const Number dots = block::number_of(tree_.total(groups_, zero)) + zeros_;
    const NumberScratch lanes(builder_, kernel_.dtype, kernel_.width, false);
    lanes.store(zero, dots);
    const Reflector reflector(load(kernel_.packed, packed_row(j) + j, 1), lanes.load(j).real);
    const Number first = load(kernel_.packed, packed_row(j), kernel_.width);
    const Value is_later = builder_.lane_numbers({int32, kernel_.width}) > convert(j, int32);
    const Number multiples = select_number(is_later, reflector.multiple(first, dots), zeros_);

    builder_.if_then(member_ == 0, [&] {
      const Number beta = number_like(first, reflector.beta);
      columns_.store(j, zero, select_number(is_later, multiply_add(-reflector.head, multiples, first), beta),
                     column_count_);
      vectors_.store(j, j, number_like(first, reflector.beta.like(1)));
      MatrixAccess(builder_, kernel_.panel.taus, kernel_.dtype, matrix_).store(zero, j, reflector.tau);
    });
    pass(pass_number, [&](Value row) {
      const Number x = load(kernel_.packed, packed_row(row) + j, 1);
      vectors_.store(row, j, reflector.element(x));
      return multiply_add(-x, multiples, load(kernel_.packed, packed_row(row), kernel_.width));
    });
  }

  KernelBuilder& builder_;
  const PanelPasses& kernel_;
  Value groups_;
  Value matrix_;
  Value member_;
  Value rows_;
  Value column_count_;
  MatrixAccess columns_;
  MatrixAccess vectors_;
  Number zeros_;
  block::CarryStack tree_;
};

void PanelPasses::build(KernelBuilder& builder) const { PanelPassesBody(builder, *this).build(); }

}  // namespace

void plan_panel_by_rows(Plan& plan, const Panel& panel) {
  // Up to this size, a pass on one core takes no longer than handing it to the others.
  constexpr int64_t bytes_for_one = 256 << 10;
  const DType dtype = panel.columns.dtype;
  const int64_t row_bytes = int64_t{panel.width()} * itemsize(dtype);
  const int64_t wanted = panel.rows() * row_bytes <= bytes_for_one ? 1 : ceil_div(2 * plan.target.cores, panel.count());
  const int64_t group_rows = ceil_pow2(std::max<int64_t>(ceil_div(panel.rows(), wanted), 4 * run_rows));
  const int64_t groups = ceil_div(panel.rows(), group_rows);

  const Plan::Scope scope(plan);
  const Tensor packed = plan.temporary({panel.count(), panel.rows(), panel.width()}, dtype);
  const Tensor dots = plan.temporary({panel.count(), 2, groups, panel.width()}, dtype);
  const int64_t passes = groups == 1 ? panel.steps() + 1 : 1;
  for (int64_t first = 0; first <= panel.steps(); first += passes) {
    LaunchBuilder launch(plan, "qr_panel", panel.count() * groups, packed.size() * passes / 8);
    launch.group_size = 1;
    launch.finish(PanelPasses{.dtype = dtype,
                              .width = panel.width(),
                              .panel = pass_panel(launch, panel),
                              .packed = launch.write(packed),
                              .dots = launch.write(dots),
                              .groups = launch.pass(groups),
                              .group_rows = launch.pass(group_rows),
                              .first_pass = launch.pass(first),
                              .end_pass = launch.pass(first + passes)});
  }
}

}  // namespace isobit::ops::orthogonal
