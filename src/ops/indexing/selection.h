#pragma once

#include <optional>

#include "math/indices.h"
#include "ops/arguments.h"

// What an index expression picks out of a view. Reads and stores share it.
namespace isobit::ops {

/// An array of integers that indexes one axis.
struct IndexArray {
  Array indices;
  math::IndexedAxis axis;
  int64_t stride;
  /// The indices are known to be in range.
  bool is_checked;
};

/// Index arrays that broadcast together.
class IndexArrays {
 public:
  IndexArrays(const char* op, Device device) : op_(op), device_(device) {}

  void add(const Array& indices, math::IndexedAxis axis, int64_t stride, bool is_checked = false);
  void add(const HostIndices& indices, math::IndexedAxis axis, int64_t stride);
  /// Throws if they do not broadcast, or if an index from the host is out of range.
  void finish();

  bool has_any() const { return !arrays_.empty(); }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return layout::element_count(shape_); }

  /// The same indices, for a view that has another stride along their one axis.
  IndexArrays with_stride(int64_t stride) const;

  fusion::Offsets known_offsets() const;
  /// The offset that the indices select, in steps of `unit` elements. An index that is out of range adds nothing.
  Array offsets(int64_t unit = 1) const;
  /// Checks the indices that are not known to be in range.
  graph::Checks check() const;
  /// The checks that the indices themselves are subject to.
  graph::Checks inherited() const;

 private:
  /// The first index of a host array that is out of range.
  struct HostFault {
    Shape at;
    math::IndexedAxis axis;
    int64_t index;
  };

  const char* op_;
  Device device_;
  std::vector<IndexArray> arrays_;
  std::vector<HostFault> host_faults_;
  Shape shape_;
};

struct Selection {
  /// Applies the expression to the elements that `whole` lays out.
  Selection(const char* op, const layout::View& whole, Device device, const std::vector<Index>& indices);

  /// What the integers, slices and new axes leave.
  layout::View view;
  IndexArrays arrays;
  /// Where the arrays' axes go among the view's.
  int place = 0;
  /// No element is picked twice.
  bool is_distinct = false;

  /// The view with the arrays' axes added, each with a stride of 0.
  layout::View with_array_axes() const;
};

/// Returns the only index of an expression, moved to `device`, if it is a mask over the leading axes of `shape`.
std::optional<Array> lone_mask(const std::vector<Index>& indices, const Shape& shape, Device device);

/// Gives `x` on `device`. Only an array of the host is moved without being asked, and any other is refused.
Array brought_to(std::string_view op, const Array& x, Device device);

/// Loads `x` through the view `source`, plus the offsets that the arrays select. Their axes start at `place`.
Array gather(const Array& x, const layout::View& source, const IndexArrays& arrays, int place);

/// `take` along an axis, for indices that are known to be in range.
Array take_checked(const Array& x, const Array& indices, int axis = 0);

/// The row-major positions of the true elements. This waits for their number.
Array true_positions(const Array& mask);
/// The index along each axis of row-major positions.
std::vector<Array> unravel(const Array& positions, const Shape& shape);

/// The results of KeyRuns.
using Runs = std::vector<graph::Ref>;
/// Sorts keys once for several scatters, whose targets each have `rows` rows.
Runs find_runs(const Array& keys, int64_t rows);

/// Updates to apply in order; see Scatter.
struct Updates {
  /// Rows of the array, as it would lie in row-major order.
  layout::View target;
  /// An integer for each row of updates says which row it goes to. If all equal the number of rows, nothing changes.
  Array keys;
  /// They have the array's dtype.
  Array updates;
  const math::ElementwiseOp* op = nullptr;
  bool are_distinct = false;
  /// The keys' runs, if they are known.
  const Runs* runs = nullptr;
  /// If set, the result has these checks in place of its operands' checks.
  std::optional<graph::Checks> checks{};
};

/// Gives `x` with the updates applied. That is done in place if nothing else holds `x` when the result is computed.
Array scatter(const Array& x, const Updates& updates);
/// Applies them to the array's own memory, at once; see graph::run_in_place.
void scatter_in_place(const Array& x, const Updates& updates);

}  // namespace isobit::ops
