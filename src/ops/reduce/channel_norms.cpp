#include "isobit/channel_norms.h"

#include <cstdlib>

#include "bridge/nn.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/reduce/normalization.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

using MaybeArray = std::optional<Array>;

/// One call. It sees x as (batch, channels, positions), or with the channels last if they lie so in memory. Results of
/// elementwise ops are row-major, so they then lie as x does.
class ChannelNormalizer {
 public:
  ChannelNormalizer(std::string_view op, const Array& x, std::initializer_list<MaybeArray> parameters = {})
      : op_(op), shape_(x.shape()), dtype_(ops::norm_dtype(op, x, parameters)), x_(x) {
    require(x.ndim() >= 2, "{}: takes (batch, channels, ...), not the shape {}; add axes with expand_dims", op, shape_);
    for (const MaybeArray& parameter : parameters) check_channels(parameter, "a weight or bias");
    for (int axis = 2; axis < x.ndim(); ++axis) {
      const Strides& strides = x.impl().view.strides;
      positions_ *= shape_[axis];
      if (shape_[axis] > 1) are_last_ = channels() > 1 && std::abs(strides[1]) < std::abs(strides[axis]);
    }
    const Array moved = are_last_ ? moveaxis(x, {1}, {-1}) : x;
    moved_shape_ = moved.shape();
    x_ = ops::accumulated(reshape(moved, arranged(batch(), channels(), positions_)), dtype_);
  }

  nn::Statistics of_batch() const {
    const Axes axes{0, are_last_ ? 1 : 2};
    const Array average = mean(x_, axes);
    return {average, mean(square(x_ - by_channel(average)), axes)};
  }

  nn::Statistics of_groups(int64_t groups) const {
    require(groups > 0 && channels() % groups == 0,
            "{}: the {} channels of the shape {} do not make {} equal groups; choose a divisor of the channels", op_,
            channels(), shape_, groups);
    const Array average = mean_of_groups(x_, groups);
    return {average, mean_of_groups(square(x_ - by_group(average)), groups)};
  }

  nn::Statistics given(const nn::Statistics& statistics) const {
    const auto taken = [&](const Array& each) {
      check_channels(each, "a mean or variance");
      ops::check_same_device(op_, x_.device(), each.device());
      ops::check_cast(op_, each.dtype(), x_.dtype());
      return astype(each, x_.dtype());
    };
    return {taken(statistics.mean), taken(statistics.variance)};
  }

  Array by_channel(const Array& values) const { return reshape(values, arranged(1, channels(), 1)); }

  /// Where vectors run along the channels, the edges of groups would cut them short.
  Array by_group(const Array& values) const {
    const Shape split{batch(), values.dim(1), channels() / values.dim(1)};
    const Array repeated = reshape(broadcast_to(expand_dims(values, {2}), split), arranged(batch(), channels(), 1));
    return are_last_ ? bridge::stored_apart(repeated) : repeated;
  }

  Array normalized(const Array& average, const Array& scale, const MaybeArray& weight, const MaybeArray& bias) const {
    Array y = (x_ - average) * scale;
    if (weight) y = y * by_channel(ops::accumulated(*weight, dtype_));
    if (bias) y = y + by_channel(ops::accumulated(*bias, dtype_));
    const Array moved = reshape(astype(y, dtype_), moved_shape_);
    return are_last_ ? moveaxis(moved, {-1}, {1}) : moved;
  }

 private:
  int64_t batch() const { return shape_[0]; }
  int64_t channels() const { return shape_[1]; }

  Shape arranged(int64_t samples, int64_t each, int64_t places) const {
    return are_last_ ? Shape{samples, places, each} : Shape{samples, each, places};
  }

  void check_channels(const MaybeArray& values, std::string_view what) const {
    if (!values) return;
    require(values->shape() == Shape{channels()},
            "{}: {} of shape {} does not fit the shape {}; give it one element for each of the {} channels", op_, what,
            values->shape(), shape_, channels());
  }

  /// The sum runs over a group's channels, and within each over its positions. Aligned blocks of positions are subtrees
  /// of it, so where the channels lie last, all channels can sum those side by side first.
  Array mean_of_groups(Array values, int64_t groups) const {
    constexpr int64_t least_block = 8;
    if (const int64_t block = positions_ & -positions_; are_last_ && block >= least_block)
      values = sum(reshape(values, {batch(), positions_ / block, block, channels()}), 2);
    if (are_last_) values = moveaxis(values, {2}, {1});
    const int64_t size = channels() / groups;
    return ops::divided(sum(reshape(values, {batch(), groups, size, values.dim(2)}), Axes{2, 3}), size * positions_);
  }

  std::string_view op_;
  Shape shape_;
  DType dtype_;
  int64_t positions_ = 1;
  bool are_last_ = false;
  Shape moved_shape_;
  Array x_;
};

}  // namespace

nn::Statistics nn::batch_statistics(const Array& x) {
  const ops::OneCall whole;
  const Statistics statistics = ChannelNormalizer("batch_statistics", x).of_batch();
  // The variance comes first, so that the mean is computed once.
  const Array variance = whole.finish(statistics.variance);
  return {whole.finish(statistics.mean), variance};
}

Array nn::batch_norm(const Array& x, const MaybeArray& weight, const MaybeArray& bias,
                     const BatchNormOptions& options) {
  const ops::OneCall whole;
  ops::check_eps("batch_norm", options.eps);
  const ChannelNormalizer call("batch_norm", x, {weight, bias});
  const Statistics statistics = options.statistics ? call.given(*options.statistics) : call.of_batch();
  const Array scale = rsqrt(statistics.variance + options.eps);
  return whole.finish(call.normalized(call.by_channel(statistics.mean),
                                      call.by_channel(options.statistics ? bridge::stored_apart(scale) : scale), weight,
                                      bias));
}

Array nn::group_norm(const Array& x, int64_t groups, const MaybeArray& weight, const MaybeArray& bias,
                     const GroupNormOptions& options) {
  const ops::OneCall whole;
  ops::check_eps("group_norm", options.eps);
  const ChannelNormalizer call("group_norm", x, {weight, bias});
  const Statistics statistics = call.of_groups(groups);
  return whole.finish(call.normalized(call.by_group(statistics.mean),
                                      call.by_group(rsqrt(statistics.variance + options.eps)), weight, bias));
}

nn::Statistics bridge::group_statistics(const Array& x, int64_t groups) {
  return ChannelNormalizer("group_norm", x).of_groups(groups);
}

Array bridge::stored_apart(const Array& x) {
  const auto held = x.device().impl().lock();
  if (x.size() == 0 || !x.impl().node->is_op()) return x;
  graph::Ref copy = graph::row_major_copy(x.impl());
  copy.node->ends_chain = true;
  return Array(std::move(copy));
}

}  // namespace isobit
