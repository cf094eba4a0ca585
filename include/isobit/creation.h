#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "isobit/array.h"

namespace isobit {

/// The dtype and the device of a new array. Unset fields take the function's default.
struct Placement {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// Copies row-major elements into a new array.
Array from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype, std::optional<Device> device = {});

/// Row-major numbers as bool, int64, or the default float or complex dtype, whichever holds them all, unless a dtype
/// is given. A finite number that the default dtype would make infinite is an OverflowError, here and below.
Array from_scalars(std::span<const Scalar> values, const Shape& shape, const Placement& placement = {});

/// Copies a vector, span or array of numbers, in row-major order.
template <std::ranges::contiguous_range Values>
Array asarray(const Values& values, const Shape& shape, std::optional<Device> device = {}) {
  return from_bytes(std::as_bytes(std::span(values)), shape, dtype_of<std::ranges::range_value_t<Values>>(), device);
}
template <std::ranges::contiguous_range Values>
Array asarray(const Values& values) {
  return asarray(values, {std::ranges::ssize(values)});
}
/// Returns `x`, cast and moved as needed.
Array asarray(const Array& x, const Placement& placement);

Array full(const Shape& shape, Scalar value, const Placement& placement = {});
/// `value` must have no axes. The result has its dtype and device, unless `placement` gives others.
Array full(const Shape& shape, const Array& value, const Placement& placement = {});
Array zeros(const Shape& shape, const Placement& placement = {});
Array ones(const Shape& shape, const Placement& placement = {});
/// Gives zeros, since uninitialised memory would differ from run to run.
inline Array empty(const Shape& shape, const Placement& placement = {}) { return zeros(shape, placement); }

Array full_like(const Array& x, Scalar value, const Placement& placement = {});
Array full_like(const Array& x, const Array& value, const Placement& placement = {});
inline Array zeros_like(const Array& x, const Placement& placement = {}) { return full_like(x, 0, placement); }
inline Array ones_like(const Array& x, const Placement& placement = {}) { return full_like(x, 1, placement); }
inline Array empty_like(const Array& x, const Placement& placement = {}) { return zeros_like(x, placement); }

/// Element i is start + i·step: exact for integers, and otherwise computed in float64 and rounded to the dtype.
Array arange(Scalar start, Scalar stop, Scalar step = 1, const Placement& placement = {});
inline Array arange(Scalar stop, const Placement& placement = {}) { return arange(0, stop, 1, placement); }

/// `count` evenly spaced values, computed in float64 and rounded to the dtype.
Array linspace(const Scalar& start, const Scalar& stop, std::int64_t count, bool endpoint = true,
               const Placement& placement = {});

/// Gives ones on the k-th diagonal, and zeros elsewhere.
Array eye(std::int64_t rows, std::optional<std::int64_t> columns = {}, std::int64_t k = 0,
          const Placement& placement = {});

}  // namespace isobit
