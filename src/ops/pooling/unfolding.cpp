#include "isobit/elementwise.h"
#include "isobit/resampling.h"
#include "ops/array/one_call.h"
#include "ops/pooling/kernels.h"

namespace isobit::nn {
namespace {

namespace pooling = ops::pooling;

/// The windows, and the two shapes that their elements take.
struct Unfolding {
  Unfolding(std::string_view op, const Shape& image, const Windows& given)
      : over(pooling::sliding_windows(op, image, given)), split{image[0], image[1]} {
    require(!given.ceil_mode, "{}: takes no ceil_mode; pad the array instead", op);
    const Shape counts = pooling::spatial_sizes(over.shape);
    for (const pooling::Window& window : over.windows) split.push_back(window.size);
    split.insert(split.end(), counts.begin(), counts.end());
    ops::check_shape(op, split);
    columns = {image[0], layout::element_count({split.begin() + 1, split.end() - length(counts)}),
               layout::element_count(counts)};
  }

  pooling::Windowing over;
  /// (batch, channels, indices within a window..., window's indices...)
  Shape split;
  Shape columns;
};

}  // namespace

Array unfold(const Array& x, const Windows& windows) {
  const Unfolding all("unfold", x.shape(), windows);
  const ops::OneCall call;
  PadWidths widths;
  for (const pooling::Window& window : all.over.windows) widths.emplace_back(window.padding, window.padding);
  const Array padded = pad(x, widths);
  layout::View view{all.split, padded.strides(), padded.impl().view.offset};
  for (int axis = 0; axis < length(widths); ++axis) {
    view.strides.push_back(view.strides[2 + axis] * all.over.windows[axis].stride);
    view.strides[2 + axis] *= all.over.windows[axis].dilation;
  }
  return call.finish(reshape(ops::with_view(padded, view), all.columns, true));
}

Array fold(const Array& columns, const Shape& output_size, const Windows& windows) {
  constexpr const char* op = "fold";
  require(columns.ndim() == 3, "{}: takes (batch, channels · elements of a window, windows), not the shape {}", op,
          columns.shape());
  // The shape of one channel tells how many rows each takes.
  Shape shape = pooling::with_sizes({columns.dim(0), 1}, output_size);
  const Shape of_one = Unfolding(op, shape, windows).columns;
  require(columns.dim(1) % of_one[1] == 0 && columns.dim(2) == of_one[2],
          "{}: the shape {} does not fit the output_size {}, which has {} windows of {} elements; give a column for "
          "each window, and a row for each of its elements in each channel",
          op, columns.shape(), output_size, of_one[2], of_one[1]);
  shape[1] = columns.dim(1) / of_one[1];
  const ops::OneCall call;
  const Unfolding all(op, shape, windows);
  Axes order = layout::axes_in_order(length(all.split));
  std::rotate(order.begin() + 2, order.begin() + length(shape), order.end());
  const auto added = [&](const Array& real) {
    return pooling::overlap_added(permute_dims(reshape(real, all.split), order), all.over.windows, shape);
  };
  if (columns.dtype() == bool_) return call.finish(astype(added(astype(columns, int32)), bool_));
  if (!is_complex(columns.dtype())) return call.finish(added(columns));
  return call.finish(Array(
      graph::apply(math::complex_op, {added(real(columns)).impl(), added(imag(columns)).impl()}, columns.dtype())));
}

}  // namespace isobit::nn
