#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "isobit/array.h"

namespace isobit {

/// The dtype and the device of a new array. Unset fields take the function's default.
struct Placement {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// A number, or a list of these, as braces write them: `{{1, 2}, {3, 4}}`.
struct NestedNumbers {
  NestedNumbers(std::convertible_to<Scalar> auto number) : content(Scalar(number)) {}
  NestedNumbers(std::initializer_list<NestedNumbers> list) : content(std::vector(list)) {}

  std::variant<Scalar, std::vector<NestedNumbers>> content;
};

namespace detail {
/// Unlike a parameter of the type DType, this leaves braces, and `{}` above all, to mean a `Placement`.
template <class T>
concept BareDType = std::same_as<T, DType>;

template <class T>
concept Element = requires { dtype_of<T>(); };

/// Eigen's matrices, arrays, maps and expressions, and whatever has the same members.
template <class T>
concept Matrix = requires(const T& matrix) {
  matrix.eval().coeff(matrix.rows(), matrix.cols());
  T::IsVectorAtCompileTime;
};

/// A vector, span or array.
template <class T>
concept Contiguous = std::ranges::contiguous_range<T> && !Matrix<std::remove_cvref_t<T>>;

template <class T>
constexpr DType element_dtype() {
  static_assert(Element<T>, "the elements must be bool, integers, float, double or std::complex, in one flat range");
  if constexpr (Element<T>) return dtype_of<T>();
  return {};
}

template <Matrix M>
Shape shape_of(const M& matrix) {
  return M::IsVectorAtCompileTime ? Shape{matrix.size()} : Shape{matrix.rows(), matrix.cols()};
}

/// Does `from_bytes` and then a cast. The device need not support the dtype that the bytes have.
Array cast_from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype, const Placement& placement);
}  // namespace detail

/// Copies row-major elements into a new array.
Array from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype, std::optional<Device> device = {});

/// Row-major numbers as bool, int64, or the default float or complex dtype, whichever holds them all, unless a dtype
/// is given. A finite number that the default dtype would make infinite is an OverflowError, here and below.
Array from_scalars(std::span<const Scalar> values, const Shape& shape, const Placement& placement = {});

/// Numbers that are written out, as in `asarray({{1.0, 2.0}, {3.0, 4.0}})`. They get a dtype as in `from_scalars`, and
/// as Python's lists do.
Array asarray(std::initializer_list<NestedNumbers> list, const Placement& placement = {});
Array asarray(std::initializer_list<NestedNumbers> list, const Shape& shape, const Placement& placement = {});
Array asarray(std::convertible_to<Scalar> auto number, const Placement& placement = {}) {
  return from_scalars(std::array{Scalar(number)}, {}, placement);
}

/// Copies a vector, span or array of numbers, in row-major order. The dtype is that of the elements.
template <detail::Contiguous Values>
Array asarray(const Values& values, const Shape& shape, std::optional<Device> device = {}) {
  constexpr DType dtype = detail::element_dtype<std::ranges::range_value_t<Values>>();
  return from_bytes(std::as_bytes(std::span(values)), shape, dtype, device);
}
template <detail::Contiguous Values>
Array asarray(const Values& values) {
  return asarray(values, {std::ranges::ssize(values)});
}
/// Copies a matrix of Eigen's, or an expression. A vector type gives one axis.
template <detail::Matrix M>
Array asarray(const M& matrix, const Placement& placement = {}) {
  const auto& plain = matrix.eval();
  SmallVector<typename M::Scalar> values;
  values.reserve(plain.size());
  for (std::int64_t i = 0; i < plain.rows(); ++i) {
    for (std::int64_t j = 0; j < plain.cols(); ++j) values.push_back(plain.coeff(i, j));
  }
  return detail::cast_from_bytes(std::as_bytes(std::span(values)), detail::shape_of(matrix),
                                 detail::element_dtype<typename M::Scalar>(), placement);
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

// The same functions with a dtype and a device in place of a `Placement`, as in `zeros({2}, float64, "cuda")`.

Array asarray(std::initializer_list<NestedNumbers> list, detail::BareDType auto dtype,
              std::optional<Device> device = {}) {
  return asarray(list, Placement{dtype, device});
}
Array asarray(std::initializer_list<NestedNumbers> list, const Shape& shape, detail::BareDType auto dtype,
              std::optional<Device> device = {}) {
  return asarray(list, shape, Placement{dtype, device});
}
template <class Values>
Array asarray(const Values& values, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  if constexpr (detail::Contiguous<Values>) {
    return detail::cast_from_bytes(std::as_bytes(std::span(values)), {std::ranges::ssize(values)},
                                   detail::element_dtype<std::ranges::range_value_t<Values>>(), {dtype, device});
  } else {
    return asarray(values, Placement{dtype, device});
  }
}
Array full(const Shape& shape, Scalar value, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return full(shape, value, Placement{dtype, device});
}
Array full(const Shape& shape, const Array& value, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return full(shape, value, Placement{dtype, device});
}
Array zeros(const Shape& shape, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return zeros(shape, Placement{dtype, device});
}
Array ones(const Shape& shape, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return ones(shape, Placement{dtype, device});
}
Array empty(const Shape& shape, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return empty(shape, Placement{dtype, device});
}
Array full_like(const Array& x, const auto& value, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return full_like(x, value, Placement{dtype, device});
}
Array zeros_like(const Array& x, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return zeros_like(x, Placement{dtype, device});
}
Array ones_like(const Array& x, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return ones_like(x, Placement{dtype, device});
}
Array empty_like(const Array& x, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return empty_like(x, Placement{dtype, device});
}
Array arange(Scalar stop, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return arange(stop, Placement{dtype, device});
}
Array arange(Scalar start, Scalar stop, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return arange(start, stop, 1, Placement{dtype, device});
}
Array arange(Scalar start, Scalar stop, Scalar step, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return arange(start, stop, step, Placement{dtype, device});
}
Array linspace(const Scalar& start, const Scalar& stop, std::int64_t count, detail::BareDType auto dtype,
               std::optional<Device> device = {}) {
  return linspace(start, stop, count, true, Placement{dtype, device});
}
Array eye(std::int64_t rows, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return eye(rows, rows, 0, Placement{dtype, device});
}
Array eye(std::int64_t rows, std::int64_t columns, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return eye(rows, columns, 0, Placement{dtype, device});
}

}  // namespace isobit
