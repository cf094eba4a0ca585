#include "isobit/conv.h"

#include "graph/op.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/conv/phases.h"
#include "ops/matmul/matmul.h"

// Each of the three products is a matmul whose left operand is a matrix of windows. They all work with the channels
// last, where a tap's channels are one vector.
namespace isobit {
namespace {

using fusion::Windows;
using ops::ConvAxis;
using ops::ConvGeometry;
using ops::PhaseRun;

/// A weight's gradient has too few elements to fill a GPU. So a matrix unit's chains end after this many positions.
constexpr int64_t positions_in_a_chain = 4096;

Array channels_last(const Array& x) {
  const Array moved = moveaxis(x, {1}, {-1});
  return moved.dim(-1) == 1 || moved.strides().back() == 1 ? moved : Array(graph::row_major_copy(moved.impl()));
}

Shape shape_with_channels_last(Shape shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

class Convolver {
 public:
  Convolver(std::string_view op, const ConvGeometry& geometry, const Array& a, const Array& b,
            const std::optional<Array>& bias, Ordering ordering)
      : geometry_(geometry),
        bias_(bias),
        multiplier_(op, a, b, {bias ? ops::promoted(op, {a, b, *bias})[0].dtype() : std::optional<DType>(), ordering}),
        device_(a.device()) {}

  /// Sums over (tap, channel).
  Array features(const Array& image, const Array& weight) const {
    const Shape shape = shape_with_channels_last(geometry_.feature_shape());
    const layout::View& stored = weight.impl().view;
    layout::View filters{{geometry_.groups, geometry_.filters},
                         {stored.strides[0] * geometry_.filters, stored.strides[0]},
                         stored.offset};
    for (int axis = 2; axis <= weight.ndim(); ++axis) {
      filters.shape.push_back(stored.shape[axis < weight.ndim() ? axis : 1]);
      filters.strides.push_back(stored.strides[axis < weight.ndim() ? axis : 1]);
    }
    const Array sums =
        layout::element_count(shape) == 0 || geometry_.channels == 0
            ? of_nothing(shape)
            : product(channels_last(image), image_windows(), as_matrices(ops::with_view(weight, filters)));
    return moveaxis(reshape(sums, shape), {-1}, {1});
  }

  /// Sums over (tap, filter), with only the taps that can reach the element.
  Array image(const Array& features, const Array& weight) const {
    const Shape shape = shape_with_channels_last(geometry_.image_shape());
    if (layout::element_count(shape) == 0 || geometry_.filters == 0) return moveaxis(of_nothing(shape), {-1}, {1});
    std::vector<SmallVector<PhaseRun>> parts(1);
    for (const ConvAxis& axis : geometry_.axes) {
      const std::vector<PhaseRun> runs = ops::phase_runs(axis);
      for (const SmallVector<PhaseRun>& earlier : std::exchange(parts, {})) {
        for (const PhaseRun& run : runs) parts.emplace_back(earlier).push_back(run);
      }
    }
    const Array source = channels_last(features);
    if (parts.size() == 1) return moveaxis(reshape(interleaved(phases(source, weight, parts[0])), shape), {-1}, {1});

    graph::Op join{"conv", {{shape, multiplier_.result}}};
    std::vector<graph::Ref> values;
    for (const SmallVector<PhaseRun>& part : parts) {
      values.push_back(phases(source, weight, part).impl());
      // A matmul cannot store in these places, so it had better store its rounded results than its accumulators.
      const auto held = device_.impl().lock();
      if (graph::Node& node = *values.back().node; has_taps(part) && node.kind == graph::Node::Kind::apply)
        node.ends_chain = true;
      join.places.push_back(place_of(part, shape));
    }
    return moveaxis(Array(graph::record_one(std::move(join), std::move(values))), {-1}, {1});
  }

  /// Sums over (sample, position).
  Array weight(const Array& image, const Array& features) const {
    Shape shape{geometry_.channels, geometry_.groups * geometry_.filters};
    for (const ConvAxis& axis : geometry_.axes) shape.insert(shape.end() - 2, axis.taps);
    Windows windows = image_windows();
    windows.rows = Windows::Rows::taps;
    const auto sums = [&] {
      const Array matrices = reshape(channels_last(features), {-1, geometry_.groups, geometry_.filters});
      return reshape(product(channels_last(image), windows, moveaxis(matrices, {0}, {-1})), shape);
    };
    const bool is_empty = layout::element_count(shape) == 0 || geometry_.samples == 0;
    return moveaxis(is_empty ? of_nothing(shape) : sums(), {-1, -2}, {0, 1});
  }

 private:
  int rank() const { return length(geometry_.axes); }
  static bool has_taps(const SmallVector<PhaseRun>& part) { return std::ranges::count(part, 0, &PhaseRun::taps) == 0; }

  /// They have no strides yet.
  Windows image_windows() const {
    Windows windows{Windows::Rows::positions, geometry_.samples, 0, geometry_.channels, {}};
    for (const ConvAxis& axis : geometry_.axes)
      windows.axes.push_back({axis.size, 0, axis.positions, axis.taps, -axis.padding, axis.stride, axis.dilation});
    return windows;
  }

  /// Takes (..., groups, columns, taps..., channels), and joins the last of those into k. If that needs a copy, the
  /// columns go innermost where that is the quicker copy. A depthwise product always wants them there.
  Array as_matrices(const Array& weights) const {
    const int kept = weights.ndim() - rank() - 1;
    Shape shape(weights.shape().begin(), weights.shape().begin() + kept);
    shape.push_back(weights.size() / layout::element_count(shape));
    const bool is_view =
        std::holds_alternative<layout::View>(compose(layout::View::row_major(shape), weights.impl().view));
    const bool is_depthwise = geometry_.groups > 1 && shape[kept - 1] == 1;
    if (!is_depthwise && (is_view || weights.strides()[kept - 1] >= weights.strides().back()))
      return reshape(weights, shape);
    std::rotate(shape.end() - 3, shape.end() - 1, shape.end());
    return moveaxis(reshape(moveaxis(weights, {kept - 2, kept - 1}, {-2, -1}), shape, true), {-3}, {-1});
  }

  /// The finished results of some phases, as (sample, elements..., phases..., channel).
  Array phases(const Array& features, const Array& weight, const SmallVector<PhaseRun>& part) const {
    const layout::View& stored = weight.impl().view;
    Windows windows{Windows::Rows::positions, geometry_.samples, 0, geometry_.filters, {}};
    layout::View filters{{}, {}, stored.offset};
    const auto add_axis = [&](int64_t size, int64_t stride) {
      filters.shape.push_back(size);
      filters.strides.push_back(stride);
    };
    Shape shape{geometry_.samples};
    for (int i = 0; i < rank(); ++i) {
      const PhaseRun& run = part[i];
      windows.axes.push_back(
          {geometry_.axes[i].positions, 0, run.elements, run.taps, run.first_position, 1, -run.position_step});
      shape.push_back(run.elements);
      add_axis(run.phases, stored.strides[i + 2]);
      filters.offset += run.first_tap * stored.strides[i + 2];
    }
    shape.insert(shape.end(), filters.shape.begin(), filters.shape.end());
    shape.push_back(geometry_.groups * geometry_.channels);
    if (!has_taps(part)) return of_nothing(shape);
    add_axis(geometry_.groups, geometry_.filters * stored.strides[0]);
    add_axis(geometry_.channels, stored.strides[1]);
    for (int i = 0; i < rank(); ++i)
      add_axis(part[i].taps, part[i].taps > 1 ? part[i].tap_step * stored.strides[i + 2] : 0);
    add_axis(geometry_.filters, stored.strides[0]);
    return reshape(product(features, windows, as_matrices(ops::with_view(weight, filters))), shape);
  }

  /// Puts each axis of phases after its axis of elements.
  Array interleaved(const Array& x) const {
    Axes order{0};
    for (int i = 0; i < 2 * rank(); ++i) order.push_back(1 + i / 2 + i % 2 * rank());
    order.push_back(-1);
    return permute_dims(x, order);
  }

  /// Where the results of some phases lie in a row-major image.
  layout::View place_of(const SmallVector<PhaseRun>& part, const Shape& image) const {
    const Strides strides = layout::row_major_strides(image);
    layout::View place{Shape(2 * rank() + 2, image[0]), Strides(2 * rank() + 2, strides[0])};
    for (int axis = 1; axis <= rank(); ++axis) {
      const PhaseRun& run = part[axis - 1];
      place.shape[axis] = run.elements;
      place.strides[axis] = run.elements > 1 ? geometry_.axes[axis - 1].stride * strides[axis] : 0;
      place.shape[axis + rank()] = run.phases;
      place.strides[axis + rank()] = strides[axis];
      place.offset += run.first * strides[axis];
    }
    place.shape.back() = image.back();
    place.strides.back() = 1;
    return place;
  }

  /// Multiplies the windows of `x` by matrices of (..., groups, columns, k). It gives (rows, ..., groups · columns).
  Array product(const Array& x, const Windows& windows, const Array& matrices) const {
    ops::MatmulAccumulators sums = multiplier_.accumulators(x, matrices, [&](const Array& a, const Array& b) {
      return contract(channels_last(moveaxis(a, {-1}, {1})), windows, b);
    });
    for (Array& part : sums.parts) {
      Shape shape(part.shape().begin(), part.shape().end() - 1);
      shape.back() *= part.dim(-1);
      part = reshape(part, shape);
    }
    return with_bias(std::move(sums));
  }

  Array contract(const Array& x, Windows windows, const Array& matrices) const {
    const bool by_taps = windows.rows == Windows::Rows::taps;
    const int64_t rows = by_taps ? windows.tap_count() : windows.position_count();
    Shape shape = matrices.shape();
    shape.insert(shape.begin(), rows);
    const graph::Ref right{matrices.impl().node, layout::broadcast(matrices.impl().view, shape)};
    const graph::Extent extent{.order = multiplier_.order,
                               .longest_chain = by_taps && multiplier_.order != nullptr ? positions_in_a_chain : 0};
    const auto is_pointwise = [](const fusion::WindowAxis& axis) {
      return axis.taps == 1 && axis.start == 0 && axis.positions == axis.size && (axis.step == 1 || axis.size == 1);
    };
    graph::Ref left{x.impl().node, {shape, Strides(shape.size(), 0), x.impl().view.offset}};
    if (std::ranges::all_of(windows.axes, is_pointwise)) {
      // The windows are then a plain matrix, which more strategies can read.
      const Array matrix = reshape(x, {-1, x.dim(-1)});
      left.node = matrix.impl().node;
      left.view.offset = matrix.impl().view.offset;
      (by_taps ? left.view.strides.back() : left.view.strides[0]) = matrix.strides()[0];
      (by_taps ? left.view.strides[0] : left.view.strides.back()) = 1;
      left.view.strides.end()[-3] = windows.channels;
      return Array(graph::matmul(left, right, multiplier_.accumulator, extent));
    }
    if (geometry_.groups > 1) left.view.strides.end()[-3] = windows.channels;
    windows.sample_stride = windows.samples > 1 ? x.strides()[0] : 0;
    for (int i = 0; i < rank(); ++i) windows.axes[i].stride = x.dim(i + 1) > 1 ? x.strides()[i + 1] : 0;
    return Array(graph::matmul(left, right, multiplier_.accumulator, extent, std::make_shared<Windows>(windows)));
  }

  /// The bias meets the accumulators, so that the result rounds once.
  Array with_bias(ops::MatmulAccumulators sums) const {
    if (!bias_) return sums.finish();
    if (is_complex(multiplier_.result)) return sums.finish() + *bias_;
    sums.parts[0] = sums.parts[0] + astype(*bias_, multiplier_.accumulator);
    return sums.finish();
  }

  /// Sums of no products.
  Array of_nothing(const Shape& shape) const {
    return with_bias({{zeros(shape, {multiplier_.accumulator, device_})}, multiplier_.result});
  }

  const ConvGeometry& geometry_;
  std::optional<Array> bias_;
  ops::Multiplier multiplier_;
  Device device_;
};

void check_conv_gradient(std::string_view op, const Array& gradient, const ConvGeometry& geometry, bool is_transposed) {
  const Shape result = is_transposed ? geometry.image_shape() : geometry.feature_shape();
  require(gradient.shape() == result,
          "{}: the gradient is {}, but the convolution's result is {}; give the options of the forward pass", op,
          gradient.shape(), result);
}

Array conjugated_if_complex(const Array& x) { return is_complex(x.dtype()) ? conj(x) : x; }

}  // namespace

Array nn::conv(const Array& x, const Array& weight, const std::optional<Array>& bias, const ConvOptions& options) {
  constexpr const char* op = "conv";
  const ops::OneCall whole;
  const ConvGeometry geometry(op, x.shape(), weight.shape(), options);
  const int64_t channels = geometry.groups * (options.transposed ? geometry.channels : geometry.filters);
  if (bias) {
    require(bias->shape() == Shape{channels}, "{}: the bias is {}; give a number for each of the {} out channels", op,
            bias->shape(), channels);
  }
  const Convolver convolver(op, geometry, x, weight, bias, options.ordering);
  return whole.finish(options.transposed ? convolver.image(x, weight) : convolver.features(x, weight));
}

Array nn::conv_input_gradient(const Array& gradient, const Array& weight, const Shape& input_shape,
                              const ConvOptions& options) {
  constexpr const char* op = "conv_input_gradient";
  const ops::OneCall whole;
  const ConvGeometry geometry(op, input_shape, weight.shape(), options);
  check_conv_gradient(op, gradient, geometry, options.transposed);
  const Convolver convolver(op, geometry, gradient, weight, {}, options.ordering);
  const Array own = conjugated_if_complex(weight);
  return whole.finish(options.transposed ? convolver.features(gradient, own) : convolver.image(gradient, own));
}

Array nn::conv_weight_gradient(const Array& gradient, const Array& x, const Shape& weight_shape,
                               const ConvOptions& options) {
  constexpr const char* op = "conv_weight_gradient";
  const ops::OneCall whole;
  const ConvGeometry geometry(op, x.shape(), weight_shape, options);
  check_conv_gradient(op, gradient, geometry, options.transposed);
  const Convolver convolver(op, geometry, gradient, x, {}, options.ordering);
  const Array own = conjugated_if_complex(x);
  return whole.finish(options.transposed ? convolver.weight(gradient, own) : convolver.weight(own, gradient));
}

}  // namespace isobit
