#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "isobit/device.h"
#include "isobit/dtype.h"
#include "isobit/scalar.h"
#include "isobit/shape.h"

namespace isobit {

namespace graph {
struct Ref;
}

/// `start:stop:step`, with Python's rules.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
inline constexpr NewAxis newaxis;
inline constexpr Ellipsis ellipsis;
using Index = std::variant<std::int64_t, Slice, NewAxis, Ellipsis>;

enum class Order : std::uint8_t { any, row_major };

/// Read-only elements in host memory. They stay valid and unchanged for as long as `data` is held.
struct HostView {
  /// The element whose indices are all 0.
  std::shared_ptr<const void> data;
  Strides strides;
};

/// An immutable n-dimensional value. Ops record what to compute; `eval`, or reading a value, computes it.
/// Copies are cheap, and threads may share arrays.
class Array {
 public:
  explicit Array(graph::Ref ref);

  const Shape& shape() const;
  const Strides& strides() const;
  int ndim() const { return static_cast<int>(shape().size()); }
  std::int64_t dim(std::int64_t axis) const;
  std::int64_t size() const;
  DType dtype() const;
  Device device() const;

  /// `x[{0, Slice{.step = -1}}]`. Copies nothing.
  Array operator[](const std::vector<Index>& indices) const;
  Array operator[](std::initializer_list<Index> indices) const { return (*this)[std::vector(indices)]; }
  Array operator[](std::int64_t index) const { return (*this)[{Index(index)}]; }

  /// The same bits as another dtype. Another item size rescales the last axis.
  Array view(DType other) const;
  Array to_device(Device other) const;

  /// The elements, in place where the host can reach them and copied where it cannot.
  HostView to_host(Order order = Order::any) const;
  /// The value of an array of one element.
  Scalar item() const;

  /// The elements in row-major order. T must match the dtype.
  template <class T>
  std::vector<T> to_vector() const {
    require_dtype(dtype_of<T>());
    const HostView elements = to_host(Order::row_major);
    const auto* first = static_cast<const T*>(elements.data.get());
    return std::vector<T>(first, first + size());  // NOLINT(modernize-return-braced-init-list): not for bool
  }

  const graph::Ref& impl() const { return *impl_; }
  /// How many arrays are copies of this one, itself included.
  long copies() const { return impl_.use_count(); }

 private:
  void require_dtype(DType expected) const;

  std::shared_ptr<const graph::Ref> impl_;
};

/// An argument that may be an array or a plain number.
using Operand = std::variant<Scalar, Array>;

}  // namespace isobit
