#include "isobit/fft.h"

#include <cmath>
#include <numeric>

#include "base/platform.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/fft/plan.h"
#include "ops/fft/table.h"

namespace isobit::fft {
namespace {

/// One of the families of functions, such as `irfft` and `irfftn`.
struct Direction {
  bool is_real = false;
  bool is_inverse = false;
  /// `hfft` is `irfft` of the conjugates, and `ihfft` is the conjugates of `rfft`. Their norms change places.
  bool is_hermitian = false;
};

constexpr Direction forward{};
constexpr Direction inverse{.is_inverse = true};
constexpr Direction from_real{.is_real = true};
constexpr Direction to_real{.is_real = true, .is_inverse = true};
constexpr Direction from_hermitian{.is_real = true, .is_inverse = true, .is_hermitian = true};
constexpr Direction to_hermitian{.is_real = true, .is_hermitian = true};

constexpr DType complex_of(DType dtype) { return part_dtype(dtype) == float32 ? complex64 : complex128; }

uint64_t factor_bits(const Transform& transform, Norm norm, const Direction& direction, DType part) {
  const platform::DefaultFloatMode float_mode;
  const auto n = static_cast<double>(transform.length);
  const bool is_divided = (direction.is_inverse != direction.is_hermitian) == (norm == Norm::backward);
  const double factor = norm == Norm::ortho ? 1 / std::sqrt(n) : is_divided ? 1 / n : 1;
  // Separating the transform of pairs doubles it.
  return encode_float(transform.has_pairs() && !transform.is_inverse ? factor / 2 : factor, part);
}

/// The axes from the one with the longest stride to that with the shortest. Broadcast axes keep their places.
Axes memory_order(const layout::View& view) {
  Axes moving;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != 0) moving.push_back(axis);
  }
  Axes sorted = moving;
  std::ranges::stable_sort(sorted, std::greater(), [&](int64_t axis) { return std::abs(view.strides[axis]); });
  Axes order = layout::axes_in_order(view.rank());
  for (int i = 0; i < length(moving); ++i) order[moving[i]] = sorted[i];
  return order;
}

/// The result's axes lie in memory in the order of the input's, so that neither is walked against its grain.
Array recorded(const char* op, const Array& x, std::vector<AxisTransform> axes) {
  const DType complex = complex_of(x.dtype());
  const Transform& last = axes.back().transform;
  const DType dtype = last.is_real && last.is_inverse ? part_dtype(complex) : complex;
  Shape shape = x.shape();
  std::vector operands{x.impl()};
  layout::View view = operands[0].view;
  for (const auto& [transform, axis, scale] : axes) {
    view.shape[axis] = std::min(view.shape[axis], transform.input_size());
    shape[axis] = transform.output_size();
  }
  ops::check_shape(op, shape);
  if (x.size() == 0) return zeros(shape, {dtype, x.device()});

  const Axes order = memory_order(view);
  view = {layout::permuted(view.shape, order), layout::permuted(view.strides, order), view.offset};
  operands[0].view = view;
  shape = layout::permuted(shape, order);
  for (AxisTransform& each : axes) {
    each.axis = static_cast<int>(std::ranges::find(order, each.axis) - order.begin());
    operands.push_back(table_of(each.transform, complex, x.device()).impl());
  }
  const bool can_reuse = x.dtype() == dtype && shape == view.shape && view.is_row_major() && view.offset == 0 &&
                         operands[0].node->kind != graph::Node::Kind::constant;
  const Array result(graph::record_one({.name = op,
                                        .results = {{shape, dtype, can_reuse ? 0 : -1}},
                                        .attributes = TransformOp{std::move(axes)},
                                        .can_update_apart = true},
                                       std::move(operands)));
  return moveaxis(result, layout::axes_in_order(x.ndim()), order);
}

Array as_input(const char* op, const Array& x, const Direction& direction) {
  require<TypeError>(!is_half(x.dtype()), "{}: does not take {}; convert the array to float32 first", op, x.dtype());
  require<TypeError>(!is_complex(x.dtype()) || !direction.is_real || direction.is_inverse,
                     "{}: takes a real array, not {}; use a complex transform, or take the real parts", op, x.dtype());
  return is_inexact(x.dtype()) ? x : astype(x, default_dtype());
}

Array transformed(const char* op, const Array& given, const AxesOptions& options, const Direction& direction) {
  const ops::OneCall whole;
  Array x = as_input(op, given, direction);
  Axes axes = options.axes.value_or(Axes(options.lengths ? options.lengths->size() : x.ndim(), 0));
  if (!options.axes) std::iota(axes.begin(), axes.end(), -length(axes));
  ops::checked_axes(op, axes, x.ndim());
  const Shape lengths = options.lengths.value_or(Shape(axes.size(), -1));
  require(lengths.size() == axes.size(), "{}: the lengths {} are not one for each of the axes {}", op, lengths, axes);
  require(!axes.empty() || !direction.is_real, "{}: needs at least one axis to transform", op);
  if (axes.empty()) return astype(x, complex_of(x.dtype()));

  if (direction.is_hermitian && direction.is_inverse) x = conj(x);
  const int count = length(axes);
  std::vector<AxisTransform> transforms;
  for (int turn = 0; turn < count; ++turn) {
    // The real transform is next to the real data.
    const int i = direction.is_real && direction.is_inverse ? turn : count - 1 - turn;
    const int axis = layout::checked_axis(op, axes[i], x.ndim());
    Transform transform{lengths[i] == -1 ? x.dim(axis) : lengths[i], direction.is_real && i == count - 1,
                        direction.is_inverse};
    if (!options.lengths && transform.is_real && transform.is_inverse) transform.length = 2 * (x.dim(axis) - 1);
    require(transform.length > 0, "{}: the length along axis {} of shape {} would be {}; pass one of at least 1", op,
            axis, given.shape(), transform.length);
    transforms.push_back({transform, axis, factor_bits(transform, options.norm, direction, part_dtype(x.dtype()))});
  }
  x = recorded(op, x, std::move(transforms));
  return whole.finish(direction.is_hermitian && !direction.is_inverse ? conj(x) : x);
}

Array transformed(const char* op, const Array& x, const Options& options, const Direction& direction) {
  require(options.n.value_or(1) > 0, "{}: n must be at least 1, not {}", op, options.n.value_or(1));
  return transformed(op, x,
                     {options.n ? std::optional(Shape{*options.n}) : std::nullopt, Axes{options.axis}, options.norm},
                     direction);
}

AxesOptions of_two(AxesOptions options) {
  if (!options.axes) options.axes = Axes{-2, -1};
  return options;
}

Array frequencies(const char* op, int64_t n, double spacing, const Placement& placement, bool is_half_spectrum) {
  const DType dtype = placement.dtype.value_or(default_dtype());
  require(n > 0, "{}: n must be at least 1, not {}", op, n);
  require(spacing != 0, "{}: the spacing of the samples must not be 0", op);
  require<TypeError>(is_float(dtype), "{}: the dtype must be a real float, not {}", op, dtype);
  // They are defined in float64, so a device that lacks it gets them from the CPU.
  const Device device(ops::device_or_default(placement.device));
  const Array k =
      arange(0, is_half_spectrum ? n / 2 + 1 : n, 1, {int64, device.impl().has_dtype(float64) ? device : "cpu"});
  const platform::DefaultFloatMode float_mode;
  const Array whole = is_half_spectrum ? k : where(k > (n - 1) / 2, k - n, k);
  return asarray(astype(whole, float64) * (1 / (static_cast<double>(n) * spacing)), {dtype, device});
}

Array shifted(const char* op, const Array& x, const std::optional<Axes>& given, int sign) {
  const Axes axes = given.value_or(layout::axes_in_order(x.ndim()));
  Shape shifts;
  for (const int64_t axis : axes) shifts.push_back(sign * (x.dim(layout::checked_axis(op, axis, x.ndim())) / 2));
  return axes.empty() ? x : roll(x, shifts, axes);
}

}  // namespace

Array fft(const Array& x, const Options& options) { return transformed("fft", x, options, forward); }
Array ifft(const Array& x, const Options& options) { return transformed("ifft", x, options, inverse); }
Array rfft(const Array& x, const Options& options) { return transformed("rfft", x, options, from_real); }
Array irfft(const Array& x, const Options& options) { return transformed("irfft", x, options, to_real); }
Array hfft(const Array& x, const Options& options) { return transformed("hfft", x, options, from_hermitian); }
Array ihfft(const Array& x, const Options& options) { return transformed("ihfft", x, options, to_hermitian); }

Array fftn(const Array& x, const AxesOptions& options) { return transformed("fftn", x, options, forward); }
Array ifftn(const Array& x, const AxesOptions& options) { return transformed("ifftn", x, options, inverse); }
Array rfftn(const Array& x, const AxesOptions& options) { return transformed("rfftn", x, options, from_real); }
Array irfftn(const Array& x, const AxesOptions& options) { return transformed("irfftn", x, options, to_real); }
Array hfftn(const Array& x, const AxesOptions& options) { return transformed("hfftn", x, options, from_hermitian); }
Array ihfftn(const Array& x, const AxesOptions& options) { return transformed("ihfftn", x, options, to_hermitian); }

Array fft2(const Array& x, const AxesOptions& options) { return transformed("fft2", x, of_two(options), forward); }
Array ifft2(const Array& x, const AxesOptions& options) { return transformed("ifft2", x, of_two(options), inverse); }
Array rfft2(const Array& x, const AxesOptions& options) { return transformed("rfft2", x, of_two(options), from_real); }
Array irfft2(const Array& x, const AxesOptions& options) { return transformed("irfft2", x, of_two(options), to_real); }

Array fftfreq(int64_t n, double spacing, const Placement& placement) {
  return frequencies("fftfreq", n, spacing, placement, false);
}
Array rfftfreq(int64_t n, double spacing, const Placement& placement) {
  return frequencies("rfftfreq", n, spacing, placement, true);
}

Array fftshift(const Array& x, const std::optional<Axes>& axes) { return shifted("fftshift", x, axes, 1); }
Array ifftshift(const Array& x, const std::optional<Axes>& axes) { return shifted("ifftshift", x, axes, -1); }

}  // namespace isobit::fft
