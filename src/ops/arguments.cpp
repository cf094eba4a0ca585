#include "ops/arguments.h"

#include <algorithm>

namespace isobit::ops {

std::uint32_t checked_axes(std::string_view op, const Axes& axes, int rank) {
  std::uint32_t seen = 0;
  for (const int64_t axis : axes) {
    const std::uint32_t bit = 1U << checked_axis(op, axis, rank);
    require<AxisError>((seen & bit) == 0, "{}: axis {} is repeated in {}; list each axis once", op, axis, axes);
    seen |= bit;
  }
  return seen;
}

void check_shape(std::string_view op, const Shape& shape) {
  require(length(shape) <= max_rank, "{}: {} dimensions are past the limit of {}", op, shape.size(), max_rank);
  int64_t room = max_elements;
  for (const int64_t size : shape) {
    require(size >= 0, "{}: the shape {} has a negative size", op, shape);
    require(size <= room, "{}: the shape {} is past the limit of 2^56 elements", op, shape);
    room /= std::max<int64_t>(size, 1);
  }
}

void check_dtype(std::string_view op, DType dtype, const runtime::Device& device) {
  require<TypeError>(device.has_dtype(dtype), "{}: {} has no {}; use {}, or another device", op, device.name(), dtype,
                     is_complex(dtype) ? complex64 : float32);
}

void check_same_device(std::string_view op, Device a, Device b) {
  if (a != b) fail<DeviceError>("{}: the operands are on {} and {}; move one with to_device", op, a.name(), b.name());
}

Shape broadcast_together(std::string_view op, const Shape& a, const Shape& b) {
  std::optional<Shape> shape = layout::broadcast_shapes(a, b);
  if (!shape) fail("{}: the shapes {} and {} do not broadcast; from the right, sizes must be equal or 1", op, a, b);
  check_shape(op, *shape);
  return *std::move(shape);
}

std::vector<Array> promoted(std::string_view op, const std::vector<Operand>& operands) {
  std::optional<Device> device;
  std::vector<DType> dtypes;
  std::vector<Scalar> scalars;
  for (const Operand& operand : operands) {
    const auto* array = std::get_if<Array>(&operand);
    if (array == nullptr) {
      scalars.push_back(std::get<Scalar>(operand));
      continue;
    }
    if (!device) device = array->device();
    check_same_device(op, *device, array->device());
    dtypes.push_back(array->dtype());
  }
  if (!device) fail("{}: needs at least one array; make one with asarray", op);
  const DType dtype = math::common_dtype(op, dtypes, scalars);
  std::vector<Array> arrays;
  arrays.reserve(operands.size());
  for (const Operand& operand : operands) {
    const auto* array = std::get_if<Array>(&operand);
    arrays.emplace_back(array != nullptr ? graph::cast(array->impl(), dtype)
                                         : graph::constant(op, {}, dtype, std::get<Scalar>(operand), device->impl()));
  }
  return arrays;
}

}  // namespace isobit::ops
