#pragma once

#include <optional>
#include <string_view>

#include "base/check.h"
#include "graph/record.h"
#include "isobit/manipulation.h"
#include "math/ops.h"

// Checks that the public functions share. Each error names `op`.
namespace isobit::ops {

using layout::checked_axis;
using math::check_cast;

/// Returns a bit for each axis. No axis may be listed twice.
std::uint32_t checked_axes(std::string_view op, const Axes& axes, int rank);

/// Refuses negative sizes, and shapes past `max_rank` or `max_elements`.
void check_shape(std::string_view op, const Shape& shape);

/// Refuses a dtype that the device lacks. Every op that can bring a new dtype to a device does so.
void check_dtype(std::string_view op, DType dtype, const runtime::Device& device);

void check_same_device(std::string_view op, Device a, Device b);

/// The shape that both broadcast to.
Shape broadcast_together(std::string_view op, const Shape& a, const Shape& b);

/// The operands as arrays of their common dtype. At least one is an array, and all arrays are on one device.
std::vector<Array> promoted(std::string_view op, const std::vector<Operand>& operands);

/// An array's dtype, or the one that a number has alone.
inline DType dtype_alone(const Operand& x) {
  const auto* array = std::get_if<Array>(&x);
  return array != nullptr ? array->dtype() : default_dtype(std::get<Scalar>(x));
}

inline runtime::Device& device_or_default(const std::optional<Device>& device) {
  return (device ? *device : default_device()).impl();
}

/// Another view of the same elements.
inline Array with_view(const Array& x, layout::View view) { return Array({x.impl().node, std::move(view)}); }

inline Array flat(const Array& x) { return reshape(x, {x.size()}); }

/// A copy of the row-major bytes.
inline std::string bytes_of(const Array& x) {
  const HostView elements = x.to_host(Order::row_major);
  return {static_cast<const char*>(elements.data.get()), static_cast<std::size_t>(x.size() * itemsize(x.dtype()))};
}

}  // namespace isobit::ops
