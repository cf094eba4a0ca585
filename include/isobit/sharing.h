#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>

#include "isobit/array.h"
#include "isobit/creation.h"

// Memory that other code reads and writes too. An op on it is launched at the call, in stream order, except inside
// `compile`. It is never donated, and only `copy_to` writes it. docs/sharing.md has the rules.
namespace isobit {

struct WrapOptions {
  /// In elements. By default the array is row-major.
  std::optional<Strides> strides{};
  bool is_read_only = false;
  /// Called once, on any thread, when no array and no kernel needs the memory, or if `wrap` throws. It must not throw.
  /// With none, the memory must stay valid for the work that is launched on it.
  std::function<void()> deleter{};
};

/// An array over the caller's memory, with no copy. `data` is the element whose indices are all 0, at a multiple of the
/// item size. On a GPU, its contents are those after the work that is now on the current stream.
Array wrap(void* data, const Shape& shape, DType dtype, Device device, WrapOptions options = {});

namespace detail {
/// Throws unless the shape has exactly `count` elements.
void require_wrapped_size(const Shape& shape, std::int64_t count);

template <class T>
Array wrap_elements(T* data, const Shape& shape, std::optional<Strides> strides, Device device) {
  using Plain = std::remove_const_t<T>;
  return wrap(const_cast<Plain*>(data), shape, element_dtype<Plain>(), device,
              {std::move(strides), std::is_const_v<T>});
}
}  // namespace detail

/// An array over a span, or over a vector or array that outlives its use. Const elements are read-only.
template <detail::Contiguous Values>
Array wrap(Values&& values, const Shape& shape, Device device = "cpu") {
  static_assert(std::ranges::borrowed_range<Values>, "wrap: a temporary would free its memory; copy it with asarray");
  detail::require_wrapped_size(shape, std::ranges::ssize(values));
  return detail::wrap_elements(std::ranges::data(values), shape, {}, device);
}
template <detail::Contiguous Values>
Array wrap(Values&& values) {
  return wrap(std::forward<Values>(values), {std::ranges::ssize(values)});
}

/// An array over a matrix, map or block of Eigen's, with its strides. A vector type gives one axis.
template <class M, detail::Matrix Plain = std::remove_cvref_t<M>>
Array wrap(M&& matrix, Device device = "cpu") {
  static_assert(std::is_reference_v<M> || !std::same_as<Plain, typename Plain::PlainObject>,
                "wrap: a temporary would free its memory; copy it with asarray");
  constexpr bool has_memory = requires { *matrix.data(); };
  static_assert(has_memory, "wrap: an expression has no memory; copy it with asarray");
  if constexpr (has_memory) {
    const Strides strides =
        Plain::IsVectorAtCompileTime ? Strides{matrix.innerStride()} : Strides{matrix.rowStride(), matrix.colStride()};
    return detail::wrap_elements(matrix.data(), detail::shape_of(matrix), strides, device);
  }
  return {};
}

struct SharedMemory {
  /// The element whose indices are all 0. It stays valid for as long as this is held.
  std::shared_ptr<void> data;
  /// In elements, and none is negative.
  Strides strides;
  bool is_read_only = false;
};

/// Evaluates `x`, and makes its memory shared. If it is broadcast or reversed, or another array has the same buffer,
/// `x` first moves to a copy; with `may_copy` false, that is a ValueError. The current stream waits for the elements.
SharedMemory share(Array& x, bool may_copy = true);

/// Whether `x` lies in shared memory.
bool is_shared(const Array& x);

/// The present values of `x`, which no later write to shared memory changes.
Array snapshot(const Array& x);

/// Computes `values`, cast and broadcast, into the shared memory of `destination`.
void copy_to(const Array& destination, const Operand& values);

}  // namespace isobit
