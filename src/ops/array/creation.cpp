#include "isobit/creation.h"

#include <algorithm>
#include <cmath>

#include "base/platform.h"
#include "bridge/arrays.h"
#include "graph/number_limits.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/arguments.h"

namespace isobit {
namespace {

Array filled(std::string_view op, const Shape& shape, const Scalar& value, DType dtype,
             const std::optional<Device>& device) {
  ops::check_shape(op, shape);
  runtime::Device& target = ops::device_or_default(device);
  ops::check_dtype(op, dtype, target);
  return Array(graph::constant(op, shape, dtype, value, target));
}

Array filled(std::string_view op, const Shape& shape, const Array& value, const Placement& placement) {
  require(value.ndim() == 0, "{}: the value is an array of shape {}, and must have no axes; use broadcast_to", op,
          value.shape());
  ops::check_shape(op, shape);
  ops::check_cast(op, value.dtype(), placement.dtype.value_or(value.dtype()));
  const ops::OneCall whole;
  return whole.finish(Array(graph::row_major_copy(broadcast_to(asarray(value, placement), shape).impl())));
}

/// The dtype that was asked for, or else that of the numbers beside an array of `least`.
DType dtype_for(std::string_view op, std::span<const Scalar> numbers, DType least, const Placement& placement) {
  if (placement.dtype) return *placement.dtype;
  const DType dtype = promote(least, numbers);
  for (const Scalar& number : numbers) graph::NumberLimits::require_default_holds(op, number, dtype);
  return dtype;
}

Array positions(std::string_view op, int64_t count, const Placement& placement) {
  ops::check_shape(op, {count});
  runtime::Device& target = ops::device_or_default(placement.device);
  ops::check_dtype(op, placement.dtype.value_or(int64), target);
  return Array(graph::positions(count, target));
}

/// Computes a range that is defined in float64. A device that lacks float64 gets the result from the CPU.
Array real_range(std::string_view op, int64_t count, const Placement& placement,
                 const std::function<Array(const Array& index)>& compute) {
  const Array index = positions(op, count, placement);
  if (index.device().impl().has_dtype(float64)) return compute(index);
  return compute(positions(op, count, {.device = "cpu"})).to_device(index.device());
}

void require_fit(const Scalar& first, const Scalar& last, DType dtype) {
  encode_parts("arange", first, dtype);
  encode_parts("arange", last, dtype);
}

Array integer_range(const Scalar& start, const Scalar& stop, const Scalar& step, const Placement& placement) {
  const DType dtype = placement.dtype.value_or(int64);
  const auto exact = [](const Scalar& scalar) -> __int128 {
    if (const auto* natural = std::get_if<uint64_t>(&scalar.value())) return *natural;
    return static_cast<int64_t>(encode("arange", scalar, int64));
  };
  const __int128 first = exact(start);
  const __int128 stride = exact(step);
  const __int128 count =
      std::clamp<__int128>((exact(stop) - first + stride - (stride > 0 ? 1 : -1)) / stride, 0, max_elements + 1);
  const __int128 last = first + (count - 1) * stride;
  const Array index = positions("arange", static_cast<int64_t>(count), placement);
  if (count > 0)
    require_fit(start, last < 0 ? Scalar(static_cast<int64_t>(last)) : Scalar(static_cast<uint64_t>(last)), dtype);
  if (first == 0 && stride == 1 && (dtype == int32 || dtype == int64))
    return Array(graph::positions(index.size(), index.device().impl(), dtype));
  // The arithmetic wraps, so it is right for uint64 too.
  const Array values = index * static_cast<int64_t>(stride) + static_cast<int64_t>(first);
  return astype(std::min(first, last) >= 0 && is_inexact(dtype) ? astype(values, uint64) : values, dtype);
}

/// The sizes of the first list at each depth.
Shape leading_sizes(const NestedNumbers& nest) {
  Shape shape;
  for (const auto* list = std::get_if<1>(&nest.content); list != nullptr;) {
    shape.push_back(std::ssize(*list));
    list = list->empty() ? nullptr : std::get_if<1>(&list->front().content);
  }
  return shape;
}

void flatten_into(std::vector<Scalar>& numbers, const NestedNumbers& nest, const Shape& shape, int depth) {
  const auto* list = std::get_if<1>(&nest.content);
  require(list != nullptr ? depth < length(shape) && std::ssize(*list) == shape[depth] : depth == length(shape),
          "asarray: the first lists give the shape {}, and one at depth {} differs; make them alike", shape, depth);
  if (list == nullptr) return numbers.push_back(std::get<Scalar>(nest.content));
  for (const NestedNumbers& item : *list) flatten_into(numbers, item, shape, depth + 1);
}

}  // namespace

Array from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype, std::optional<Device> device) {
  ops::check_shape("asarray", shape);
  const int64_t size = layout::element_count(shape);
  require(std::ssize(bytes) == size * itemsize(dtype), "asarray: the shape {} of {} takes {} bytes, but {} were given",
          shape, dtype, size * itemsize(dtype), bytes.size());
  runtime::Device& target = ops::device_or_default(device);
  ops::check_dtype("asarray", dtype, target);
  if (size == 0) return Array(graph::empty(shape, dtype, target));
  // A stored bool is always 0 or 1, so that equal arrays have equal bytes.
  if (dtype == bool_ && std::ranges::max(bytes) > std::byte{1})
    return astype(from_bytes(bytes, shape, uint8, device), bool_);
  return Array(graph::stored(target.upload(bytes, *runtime::current_stream(target)), 0, size, dtype,
                             layout::View::row_major(shape), target));
}

Array detail::cast_from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                              const Placement& placement) {
  const Device device(ops::device_or_default(placement.device));
  const DType wanted = placement.dtype.value_or(dtype);
  ops::check_dtype("asarray", wanted, device.impl());
  return asarray(from_bytes(bytes, shape, dtype, device.impl().has_dtype(dtype) ? device : "cpu"), {wanted, device});
}

Array from_scalars(std::span<const Scalar> values, const Shape& shape, const Placement& placement) {
  const DType dtype = dtype_for("asarray", values, values.empty() ? default_dtype() : bool_, placement);
  const std::size_t size = itemsize(dtype);
  std::vector<std::byte> bytes(values.size() * size);
  for (std::size_t i = 0; i < values.size(); ++i) write_element("asarray", values[i], dtype, &bytes[i * size]);
  return from_bytes(bytes, shape, dtype, placement.device);
}

Array asarray(std::initializer_list<NestedNumbers> list, const Placement& placement) {
  const NestedNumbers nest(list);
  const Shape shape = leading_sizes(nest);
  std::vector<Scalar> numbers;
  flatten_into(numbers, nest, shape, 0);
  return from_scalars(numbers, shape, placement);
}

Array asarray(std::initializer_list<NestedNumbers> list, const Shape& shape, const Placement& placement) {
  return reshape(asarray(list, placement), shape);
}

Array asarray(const Array& x, const Placement& placement) {
  const DType dtype = placement.dtype.value_or(x.dtype());
  const Device device = placement.device.value_or(x.device());
  return x.device().impl().has_dtype(dtype) ? astype(x, dtype).to_device(device) : astype(x.to_device(device), dtype);
}

Array full(const Shape& shape, Scalar value, const Placement& placement) {
  return filled("full", shape, value, dtype_for("full", {&value, 1}, bool_, placement), placement.device);
}

Array full(const Shape& shape, const Array& value, const Placement& placement) {
  return filled("full", shape, value, placement);
}

Array zeros(const Shape& shape, const Placement& placement) {
  return filled("zeros", shape, 0, placement.dtype.value_or(default_dtype()), placement.device);
}

Array ones(const Shape& shape, const Placement& placement) {
  return filled("ones", shape, 1, placement.dtype.value_or(default_dtype()), placement.device);
}

Array full_like(const Array& x, Scalar value, const Placement& placement) {
  return filled("full_like", x.shape(), value, placement.dtype.value_or(x.dtype()),
                placement.device.value_or(x.device()));
}

Array full_like(const Array& x, const Array& value, const Placement& placement) {
  return filled("full_like", x.shape(), value,
                {placement.dtype.value_or(x.dtype()), placement.device.value_or(x.device())});
}

Array arange(Scalar start, Scalar stop, Scalar step, const Placement& placement) {
  const platform::DefaultFloatMode float_mode;
  const auto real = [](const Scalar& scalar) { return std::bit_cast<double>(encode("arange", scalar, float64)); };
  require(real(step) != 0, "arange: the step must not be 0");
  require<TypeError>(placement.dtype != bool_, "arange: cannot count in bool; use an integer dtype");
  const auto needs_floats = [&](const Scalar& scalar) {
    const bool is_big = std::holds_alternative<Scalar::BigInteger>(scalar.value());
    return is_float(default_dtype(scalar)) || (is_big && is_inexact(placement.dtype.value_or(int64)));
  };
  if (std::ranges::none_of(std::array{start, stop, step}, needs_floats))
    return integer_range(start, stop, step, placement);

  const double count = std::ceil((real(stop) - real(start)) / real(step));
  require(count <= max_elements && std::isfinite(real(step)),
          "arange: from {} to {} by {} has no finite length within the limit of 2^56", real(start), real(stop),
          real(step));
  const DType dtype = placement.dtype.value_or(promote(bool_, std::array{start, stop, step}));
  if (count > 0) {
    const Scalar last = real(start) + (count - 1) * real(step);
    require_fit(start, last, dtype);
    if (!placement.dtype) {
      for (const Scalar& end : {start, last}) check_default_holds("arange", end, dtype);
    }
  }
  return real_range("arange", static_cast<int64_t>(std::max(count, 0.0)), {dtype, placement.device},
                    [&](const Array& index) { return astype(astype(index, float64) * step + start, dtype); });
}

Array linspace(const Scalar& start, const Scalar& stop, int64_t count, bool endpoint, const Placement& placement) {
  const platform::DefaultFloatMode float_mode;
  // Integer ends give floats too.
  const std::array numbers{start, stop, Scalar(0.0)};
  const DType natural = promote(bool_, numbers);
  const DType dtype = dtype_for("linspace", numbers, bool_, placement);
  ops::check_cast("linspace", natural, dtype);
  const int64_t intervals = endpoint ? count - 1 : count;
  const auto part = [&](const Array& index, int number) {
    const double first = decode_float(encode_parts("linspace", start, complex128)[number], float64);
    const double last = decode_float(encode_parts("linspace", stop, complex128)[number], float64);
    const Array values =
        astype(index, float64) * (intervals > 0 ? (last - first) / static_cast<double>(intervals) : 0.0) + first;
    return endpoint && count > 1 ? where(index == count - 1, last, values) : values;
  };
  return real_range("linspace", count, {dtype, placement.device}, [&](const Array& index) {
    if (!is_complex(natural)) return astype(part(index, 0), dtype);
    const std::vector parts{part(index, 0).impl(), part(index, 1).impl()};
    return astype(Array(graph::apply(math::complex_op, parts, complex128)), dtype);
  });
}

Array eye(int64_t rows, std::optional<int64_t> columns, int64_t k, const Placement& placement) {
  ops::check_shape("eye", {rows, columns.value_or(rows)});
  const Array row = reshape(positions("eye", rows, placement), {rows, 1});
  return astype(positions("eye", columns.value_or(rows), placement) - row == k,
                placement.dtype.value_or(default_dtype()));
}

}  // namespace isobit
