#pragma once

#include <concepts>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "isobit/lang.h"

// Vectors, matrices and tables inside a kernel. docs/small-arrays.md has the rules, and defines every result.
namespace isobit::lang {

/// A vector or a matrix whose shape is known when the kernel is recorded, with a `Value` for each element. Like a
/// `Value`, it never changes. The elementwise functions and operators take it, and broadcast.
class SmallArray : public Traced {
 public:
  static constexpr std::int64_t most_elements = 1024;

  /// The elements are in row-major order, and are promoted to one dtype.
  SmallArray(Shape shape, std::vector<Value> elements);
  /// Stacks numbers or rows, as in `SmallArray{{a, b}, {c, d}}`.
  SmallArray(std::initializer_list<SmallArray> rows);
  /// A number is an array with no axes.
  template <std::convertible_to<Value> T>
  SmallArray(const T& number) : SmallArray(Shape(), std::vector<Value>{static_cast<Value>(number)}) {}

  static SmallArray full(const Shape& shape, const Value& value, DType dtype);
  static SmallArray eye(std::int64_t side, DType dtype = default_dtype());

  DType dtype() const { return elements_[0].dtype(); }
  const Shape& shape() const { return shape_; }
  int ndim() const { return static_cast<int>(shape_.size()); }
  const std::vector<Value>& elements() const { return elements_; }
  /// The element of an array that has only one.
  Value item() const;
  SmallArray as(DType dtype) const;
  /// A copy that is made by `full`.
  Buffer in_memory() const;

  /// An index that is known only at run time chooses among all the rows, so keep a long array in a `Buffer`.
  SmallArray operator[](const Value& index) const;
  template <class... Indices>
  Value operator()(const Indices&... indices) const {
    SmallArray part = *this;
    ((part = part[indices]), ...);
    return part.item();
  }

 private:
  Shape shape_;
  std::vector<Value> elements_;
};

SmallArray apply_to_elements(std::string_view op, const std::vector<SmallArray>& operands);
template <class... Operands>
  requires(std::same_as<Operands, SmallArray> || ...)
SmallArray apply_traced(std::string_view op, const Operands&... operands) {
  return apply_to_elements(op, std::vector<SmallArray>{SmallArray(operands)...});
}
/// This and `output` are templates, so that a number or a `Variable` chooses the function of a `Value`.
SmallArray astype(const std::same_as<SmallArray> auto& x, DType dtype) { return x.as(dtype); }
void output(const std::same_as<SmallArray> auto& value) { output(value.in_memory()); }

/// These take the row at some leading indices, or with none the whole array. That fixes the sizes of the row, so the
/// kernel is recorded again for others. A value broadcasts to the row.
SmallArray load(const Buffer& array, const Indices& leading = {});
void store(const Buffer& array, const Indices& leading, const SmallArray& value);
/// `+=` on each element, as `Buffer::add` does it.
void add_to(const Buffer& array, const Indices& leading, const SmallArray& value);

/// A constant array, with row-major elements. A load from it takes the same time whatever its size.
Buffer table(const Shape& shape, const std::vector<Scalar>& elements, DType dtype);

/// A `Variable` for each element.
class SmallVariable {
 public:
  explicit SmallVariable(const SmallArray& initial, const std::string& name = "a variable");

  SmallArray get() const;
  SmallVariable& operator=(const SmallArray& value);
  SmallVariable& update(std::string_view op, const SmallArray& value);
  SmallVariable& operator+=(const SmallArray& value) { return update("add", value); }
  SmallVariable& operator-=(const SmallArray& value) { return update("subtract", value); }

 private:
  Shape shape_;
  std::deque<Variable> elements_;
};

// From here on, each function has the bits of the array function of its name, unless a comment says otherwise. Some
// are templates, so that a tile chooses the function of the same name in tile.h.

template <class = void>
SmallArray broadcast_to(const SmallArray& x, const Shape& shape);
template <class = void>
SmallArray permute_dims(const SmallArray& x, const Axes& axes);
SmallArray matrix_transpose(const SmallArray& x);
SmallArray stack(const std::vector<SmallArray>& arrays, std::int64_t axis = 0);
template <class = void>
SmallArray concat(const std::vector<SmallArray>& arrays, std::int64_t axis = 0);
SmallArray diagonal(const SmallArray& x);

/// `name` is sum, prod, max, min, argmax, argmin, any, all, mean or vector_norm. With no axes, it reduces them all.
SmallArray reduce(std::string_view name, const SmallArray& x, const std::optional<Axes>& axes = {},
                  bool keepdims = false);
Value sum(const std::same_as<SmallArray> auto& x) { return reduce("sum", x).item(); }
Value prod(const std::same_as<SmallArray> auto& x) { return reduce("prod", x).item(); }
Value max(const std::same_as<SmallArray> auto& x) { return reduce("max", x).item(); }
Value min(const std::same_as<SmallArray> auto& x) { return reduce("min", x).item(); }
Value argmax(const std::same_as<SmallArray> auto& x) { return reduce("argmax", x).item(); }
Value argmin(const std::same_as<SmallArray> auto& x) { return reduce("argmin", x).item(); }
Value any(const std::same_as<SmallArray> auto& x) { return reduce("any", x).item(); }
Value all(const std::same_as<SmallArray> auto& x) { return reduce("all", x).item(); }
Value mean(const std::same_as<SmallArray> auto& x) { return reduce("mean", x).item(); }
Value vector_norm(const std::same_as<SmallArray> auto& x) { return reduce("vector_norm", x).item(); }
/// `linalg::vector_norm`, which scales the elements so that no square overflows or underflows.
SmallArray scaled_norm(const SmallArray& x, const std::optional<Axes>& axes = {}, bool keepdims = false);

// These take vectors and matrices, and no batches of them.

SmallArray matmul(const SmallArray& a, const SmallArray& b);
Value vecdot(const SmallArray& a, const SmallArray& b);
SmallArray outer(const SmallArray& a, const SmallArray& b);
SmallArray cross(const SmallArray& a, const SmallArray& b);
Value trace(const SmallArray& x);

/// These take real matrices of up to 8 rows. A singular one gives infinities or NaN, and no error.
SmallArray solve(const SmallArray& a, const SmallArray& b);
SmallArray inv(const SmallArray& x);
/// Its bits are not those of `linalg::det`: up to 3 rows, it takes no division.
Value det(const SmallArray& x);

struct SmallSvd {
  SmallArray u;
  /// They descend, and none is negative.
  SmallArray s;
  /// It is a rotation, so u is one too unless the determinant is negative.
  SmallArray vh;
};
/// Of a real matrix of 2 × 2 or 3 × 3. Its bits and signs are not those of `linalg::svd`.
SmallSvd svd(const SmallArray& x);

}  // namespace isobit::lang
