#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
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
namespace ops {
class Captures;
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

/// Integers in host memory, as an index. Unlike those of an array, they are checked at the call.
struct HostIndices {
  /// In row-major order.
  std::vector<std::int64_t> values;
  Shape shape{std::ssize(values)};
  /// The values are the bits of uint64s, and so none counts from the end.
  bool are_unsigned = false;
};

class Array;
/// An index array holds integers, or is a mask of bool. docs/indexing.md has the rules.
using Index = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, HostIndices, Array>;
struct Places;

enum class Order : std::uint8_t { any, row_major };

/// Read-only elements in host memory. They stay valid for as long as `data` is held, and unchanged unless shared.
struct HostView {
  /// The element whose indices are all 0.
  std::shared_ptr<const void> data;
  Strides strides;
};

/// An immutable n-dimensional value. Ops record what to compute; `eval`, or reading a value, computes it.
/// Copies are cheap. Threads may share an array, but one that assigns to an `Array` object must be alone with it.
class Array {
 public:
  /// An array of shape (0,) on the CPU, to assign to later.
  Array();
  explicit Array(graph::Ref ref);
  Array(const Array& other) : impl_(other.use()), origin_(other.origin_) {}
  Array(Array&& other) noexcept : impl_(other.take()), origin_(other.origin_) {}
  /// A temporary cannot be assigned to, since `z[1] = v` would change nothing. Write `z = z.at({1}).set(v)`.
  Array& operator=(const Array& other) & { return *this = Array(other); }
  Array& operator=(Array&& other) & noexcept {
    std::shared_ptr<const graph::Ref> value = other.take();
    before_change();
    impl_ = std::move(value);
    origin_ = other.origin_;
    return *this;
  }
  ~Array() {
    if (is_captured_.load(std::memory_order_relaxed)) note_end();
  }

  const Shape& shape() const;
  const Strides& strides() const;
  int ndim() const { return static_cast<int>(shape().size()); }
  std::int64_t dim(std::int64_t axis) const;
  std::int64_t size() const;
  DType dtype() const;
  Device device() const;

  /// `x[{0, Slice{.step = -1}}]` is a view, and `x[{rows, columns}]` a gather.
  Array operator[](const std::vector<Index>& indices) const;
  Array operator[](std::initializer_list<Index> indices) const;
  Array operator[](std::int64_t index) const;
  Array operator[](const Array& index) const;
  /// Selects elements to update, as in `x = x.at({rows}).add(values)`.
  Places at(std::vector<Index> indices, std::source_location where = std::source_location::current()) const;

  /// The same bits as another dtype. Another item size rescales the last axis.
  Array view(DType other) const;
  Array to_device(Device other) const;

  /// The elements, in place where the host can reach them and copied where it cannot.
  HostView to_host(Order order = Order::any) const;
  /// The value of an array of one element.
  Scalar item() const;
  /// That value, converted to T. Throws OverflowError if T is an integer type that cannot hold it.
  template <class T>
  T item() const {
    T value{};
    write_item(dtype_of<T>(), reinterpret_cast<std::byte*>(&value));
    return value;
  }

  /// The elements in row-major order. T must match the dtype.
  template <class T>
  std::vector<T> to_vector() const {
    require_dtype(dtype_of<T>());
    const HostView elements = to_host(Order::row_major);
    const auto* first = static_cast<const T*>(elements.data.get());
    return std::vector<T>(first, first + size());  // NOLINT(modernize-return-braced-init-list): not for bool
  }

  // The members from here on are for the library and its bindings, and may change in any release.
  const graph::Ref& impl() const { return *use(); }
  /// How many arrays are copies of this one, itself included.
  long copies() const { return impl_.use_count(); }
  /// Stands for the present value without holding it. Every update makes a new one.
  using Version = std::weak_ptr<const void>;
  Version version() const { return impl_; }
  bool has_version(const Version& other) const { return !other.owner_before(impl_) && !impl_.owner_before(other); }

  /// How the array was made, where its node does not tell.
  enum class Origin : std::uint8_t { op, snapshot, reinterpreted };
  Origin origin() const { return origin_; }
  Array with_origin(Origin origin) const {
    Array same = *this;
    same.origin_ = origin;
    return same;
  }

 private:
  // `compile` learns through these which arrays a function captures, and when one of them changes.
  friend class ops::Captures;
  void note_read() const;
  void note_change() noexcept;
  void note_end() const noexcept;

  const std::shared_ptr<const graph::Ref>& use() const {
    if (running_traces.load(std::memory_order_relaxed) != 0) note_read();
    return impl_;
  }
  void before_change() noexcept {
    if (running_traces.load(std::memory_order_relaxed) != 0 || is_captured_.load(std::memory_order_relaxed))
      note_change();
  }
  std::shared_ptr<const graph::Ref> take() noexcept {
    before_change();
    return std::move(impl_);
  }

  void write_item(DType as, std::byte* to) const;
  void require_dtype(DType expected) const;

  static inline std::atomic<int> running_traces = 0;

  std::shared_ptr<const graph::Ref> impl_;
  Origin origin_ = Origin::op;
  mutable std::atomic<bool> is_captured_ = false;
};

/// The SHA-256, in hex, of the row-major bytes. It is the same on every device, and in Python.
std::string digest(const Array& x);

/// Python's `repr` of the array. Past 1,000 elements, it shows only the ends of each long axis.
std::string to_string(const Array& x);
std::ostream& operator<<(std::ostream& out, const Array& x);
/// These print as in Python: `float32`, `(2, 3)`, `cuda` and `1.5`.
std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Device& device);
std::ostream& operator<<(std::ostream& out, const Scalar& number);

/// An argument that may be an array or a plain number.
using Operand = std::variant<Scalar, Array>;

/// Some elements of an array. Each method returns the array with those elements updated, one at a time and in row-major
/// order of the indices. The values are cast and broadcast. If nothing else holds the old array, the new one reuses its
/// memory.
struct Places {
  Array array;
  std::vector<Index> indices;
  /// The file and line that an error names if an index on the device is out of range.
  std::string location{};

  [[nodiscard]] Array set(const Operand& values) const;
  [[nodiscard]] Array add(const Operand& values) const;
  [[nodiscard]] Array multiply(const Operand& values) const;
  [[nodiscard]] Array min(const Operand& values) const;
  [[nodiscard]] Array max(const Operand& values) const;
};

}  // namespace isobit
