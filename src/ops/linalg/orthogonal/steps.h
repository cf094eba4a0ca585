#pragma once

#include "ops/linalg/householder.h"
#include "ops/linalg/orthogonal/numbers.h"

// The steps of a QR factorisation. docs/linalg.md defines their bits.
namespace isobit::ops::orthogonal {

/// A panel has up to this many columns, which are reflected one by one.
inline constexpr int panel_width = 32;
/// A block has up to this many reflectors, which are applied together.
inline constexpr int widest_block = 256;
/// A dot product in a panel is a chain over each run of this many rows, and the tree over the runs.
inline constexpr int run_rows = 32;

// Each column is first scaled by a power of two, so far up that its squares have the whole range of exponents below
// them. So no later step tests for overflow or underflow. `largest` is the column's largest part.
Number scaled_column(Number x, Number largest);
Number unscaled_column(Number x, Number largest);

/// Stores the scaled columns of `a`, and returns the largest part of each, as (count, 1, columns).
Tensor plan_scaling(Plan& plan, const Tensor& scaled, const Tensor& a);
/// Stores the upper triangle of `scaled` at its first scale, with zeros below.
void plan_unscaling(Plan& plan, const Tensor& r, const Tensor& scaled, const Tensor& largest);
void plan_identity(Plan& plan, const Tensor& to);
/// Stores the elements of `from` below the diagonal. The others get those of `rest`, or else those of the identity.
void plan_below_diagonal(Plan& plan, const Tensor& to, const Tensor& from, const Tensor& rest = {});
/// Stores the tree over the rows of each matrix.
void plan_row_sums(Plan& plan, const Tensor& sums, const Tensor& rows);

struct Panel {
  /// Scaled columns, with no fewer rows than there are reflectors. They end as R, with anything below it.
  Tensor columns;
  /// Only the elements from the diagonal down are stored.
  Tensor vectors;
  Tensor taus;
  /// Those of the matrix's first panel, which choose the kernel for all.
  int64_t most_rows;
  int most_columns;

  int64_t count() const { return columns.view.shape[0]; }
  int64_t rows() const { return columns.view.shape[1]; }
  int64_t steps() const { return vectors.view.shape[2]; }
  /// The columns that a kernel holds.
  int width() const { return std::max(static_cast<int>(ceil_pow2(most_columns)), 4); }
};

/// A Panel among a launch's buffers and arguments.
struct PanelArguments {
  StackArgument columns;
  StackArgument vectors;
  StackArgument taus;
  Argument rows;
  Argument column_count;
  Argument steps;
};
inline PanelArguments pass_panel(LaunchBuilder& launch, const Panel& panel) {
  return {pass_stack(launch, panel.columns, true),  pass_stack(launch, panel.vectors, true),
          pass_stack(launch, panel.taus, true),     launch.pass(panel.rows()),
          launch.pass(panel.columns.view.shape[2]), launch.pass(panel.steps())};
}

/// A thread holds one run of one column. A group must be allowed `panel_width` threads.
void plan_panel_in_registers(Plan& plan, const Panel& panel);
/// A group is one thread, whose vectors are rows.
void plan_panel_by_rows(Plan& plan, const Panel& panel);

/// Whether one launch does all the steps. A matrix is then one run of one panel.
inline bool is_small(const Tensor& a) { return a.view.shape[1] <= run_rows && a.view.shape[2] <= panel_width; }
/// `q` and the reflectors need not exist.
void plan_small_qr(Plan& plan, const Tensor& a, const Tensor& q, const Tensor& r, const Reflectors& reflectors = {});

/// Stores the upper triangular T for which the product of these reflectors is I - V T Vᴴ.
void plan_triangle(Plan& plan, const Tensor& triangle, const Tensor& vectors, const Tensor& taus);

/// A stack whose rows are aligned, and do not share their places in a cache.
Tensor padded_temporary(Plan& plan, int64_t count, int64_t rows, int64_t columns, DType dtype);

}  // namespace isobit::ops::orthogonal
