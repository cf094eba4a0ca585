#pragma once

#include "ops/attention/kernels/portable.h"
#include "ops/attention/kernels/tensor.h"

// How the work of a pass is cut up for a device. None of it changes a bit. The choices depend on lengths only through
// their powers of two, so that a new length seldom needs a new kernel.
namespace isobit::ops::attention {

enum class Direction : std::uint8_t { forward, to_queries, to_keys };

/// One pass over the pairs of an Op.
struct Work {
  Work(const Target& of_target, Direction of_direction, const Settings& of_settings, const Operands<int>& numbers,
       const Spans<Bound>& of_spans, Tensors of_given);

  const Target& target;
  Direction direction;
  const Settings& settings;
  Operands<Tensor> operands;
  const Spans<Bound>& spans;
  Tensors given;
  block::MatmulOrder order;
  Geometry geometry{};
  /// The matrices of one sequence, and those of all.
  int64_t heads = 0;
  int64_t matrices = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The most runs that a tile's sequence can reach into.
  int64_t runs = 0;

  bool is_forward() const { return direction == Direction::forward; }
  /// About how many tiles there are in all.
  int64_t tile_class(int tile_rows) const { return matrices * ceil_div(ceil_pow2(rows), tile_rows); }
  /// The number of groups below which the device would be partly idle.
  int64_t busy(int groups_on_a_multiprocessor) const;
  bool wants_split(int tile_rows) const;
  /// See PortableForm::levels.
  int tree_levels() const;
};

PortableForm portable_form(const Work& work);
/// There is none unless the device's matrix unit has the order, and the heads fit.
std::optional<TensorForm> tensor_form(const Work& work);

}  // namespace isobit::ops::attention
