#include "ops/pooling/windows.h"

#include <algorithm>

#include "isobit/creation.h"
#include "ops/indexing/selection.h"

namespace isobit::ops::pooling {
namespace {

/// It is 0 or less if no window fits.
int64_t window_count(int64_t size, const Window& window, bool ceil_mode) {
  const int64_t room = size + 2 * window.padding - window.extent() + (ceil_mode ? window.stride - 1 : 0);
  if (room < 0) return 0;
  const int64_t last = room / window.stride;
  return ceil_mode && last * window.stride >= size + window.padding ? last : last + 1;
}

}  // namespace

void check_spatial(std::string_view op, const Shape& shape) {
  check_shape(op, shape);
  require(length(shape) >= 3 && length(shape) <= 5,
          "{}: takes a batch axis, a channel axis and 1 to 3 spatial axes, not the shape {}; reshape the array", op,
          shape);
  require(layout::element_count(spatial_sizes(shape)) > 0,
          "{}: the shape {} has an empty spatial axis; only the batch and the channels may be empty", op, shape);
}

Shape for_each_axis(std::string_view op, std::string_view name, const Shape& given, const Shape& input, int64_t least) {
  const int axes = length(input) - 2;
  require(length(given) == 1 || length(given) == axes,
          "{}: the {} {} does not fit the shape {}; give one number, or one for each of its {} spatial axes", op, name,
          given, input, axes);
  require(std::ranges::all_of(given, [&](int64_t each) { return each >= least && each < int64_t{1} << 31; }),
          "{}: the {} is {}; give numbers from {} to below 2^31", op, name, given, least);
  Shape all = given;
  all.resize(axes, given[0]);
  return all;
}

Windowing sliding_windows(std::string_view op, const Shape& input, const nn::Windows& given) {
  check_spatial(op, input);
  const Shape sizes = for_each_axis(op, "kernel_size", given.kernel_size, input, 1);
  const Shape strides = given.stride.empty() ? sizes : for_each_axis(op, "stride", given.stride, input, 1);
  const Shape paddings = for_each_axis(op, "padding", given.padding, input, 0);
  const Shape dilations = for_each_axis(op, "dilation", given.dilation, input, 1);
  Windowing all{{}, input};
  for (int axis = 0; axis < length(sizes); ++axis) {
    const Window window{sizes[axis], strides[axis], paddings[axis], dilations[axis]};
    all.windows.push_back(window);
    all.shape[2 + axis] = window_count(input[2 + axis], window, given.ceil_mode);
    require(all.shape[2 + axis] > 0,
            "{}: a window of {} with the dilation {} does not fit the shape {} with the padding {}; make the window "
            "smaller, or pad more",
            op, sizes, dilations, input, paddings);
  }
  check_shape(op, all.shape);
  return all;
}

Windowing adaptive_windows(std::string_view op, const Shape& input, const Shape& counts) {
  check_spatial(op, input);
  const Shape shape = with_sizes(input, for_each_axis(op, "output_size", counts, input, 0));
  check_shape(op, shape);
  return {std::vector<Window>(input.size() - 2), shape};
}

void check_gradient(std::string_view op, const Array& gradient, const Shape& result) {
  require(gradient.shape() == result, "{}: the gradient has the shape {}; give it that of the forward result, {}", op,
          gradient.shape(), result);
  require<TypeError>(is_float(gradient.dtype()), "{}: a gradient of {} is no real float; cast it with astype", op,
                     gradient.dtype());
}

DType float_dtype(std::string_view op, DType dtype) {
  require<TypeError>(!is_complex(dtype), "{}: does not take {}; take real and imag apart", op, dtype);
  return is_float(dtype) ? dtype : default_dtype();
}

Shape with_sizes(const Shape& shape, const Shape& sizes) {
  Shape result{shape[0], shape[1]};
  result.insert(result.end(), sizes.begin(), sizes.end());
  return result;
}

Array indices_below(int64_t count, const Array& beside) { return arange(count, {int64, beside.device()}); }

bool is_channels_last(const Array& x) {
  if (x.ndim() < 3 || x.shape()[1] == 1 || x.strides()[1] == 0) return false;
  for (int axis = x.ndim() - 1; axis > 1; --axis) {
    if (x.shape()[axis] > 1 && x.strides()[axis] != 0) return std::abs(x.strides()[axis]) > std::abs(x.strides()[1]);
  }
  return false;
}

Axes memory_order(int rank, bool is_channels_last) {
  Axes order = layout::axes_in_order(rank);
  if (is_channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Axes undone(const Axes& order) {
  Axes back = order;
  for (int axis = 0; axis < length(order); ++axis) back[order[axis]] = axis;
  return back;
}

Array take_each(const Array& x, int first, const std::vector<Array>& indices) {
  IndexArrays arrays("take", x.device());
  layout::View source = x.impl().view;
  for (int i = 0; i < length(indices); ++i) {
    const int axis = first + i;
    Shape alone(indices.size(), 1);
    alone[i] = indices[i].size();
    arrays.add(reshape(indices[i], alone), {axis, x.shape()[axis]}, x.strides()[axis], true);
    source.shape[axis] = indices[i].size();
    source.strides[axis] = 0;
  }
  arrays.finish();
  return gather(x, source, arrays, first);
}

}  // namespace isobit::ops::pooling
