#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "isobit/dtype.h"
#include "isobit/scalar.h"
#include "isobit/shape.h"
#include "isobit/traced.h"

// What the body of an isobit::Kernel is made of. The body runs once for each signature, and these record what it does.
// docs/kernels.md has the rules.
namespace isobit::lang {

/// Identifies a value, a variable or an array in one recording.
struct Handle {
  std::uint64_t recording;
  int number;
};

/// A number or a tile. It never changes, and it can be used until the end of the block that made it.
class Value : public Traced {
 public:
  template <std::convertible_to<Scalar> T>
  Value(T number) : handle_(literal(number)) {}
  explicit Value(Handle handle) : handle_(handle) {}

  DType dtype() const;
  /// It is empty for a number.
  Shape shape() const;
  /// Whether it takes the dtype of what it meets: a literal, a scalar argument, a size, or a function of those.
  bool is_weak() const;
  Handle handle() const { return handle_; }

 private:
  static Handle literal(const Scalar& number);

  Handle handle_;
};

/// Applies the elementwise op of this name.
Value apply(std::string_view name, const std::vector<Value>& operands);
template <class... Operands>
Value apply_traced(std::string_view op, const Operands&... operands) {
  return lang::apply(op, std::vector<Value>{static_cast<Value>(operands)...});
}
Value astype(const Value& x, DType dtype);
/// The same bits as another real dtype of the same size.
Value view(const Value& x, DType dtype);
Value clip(const Value& x, const std::optional<Value>& min = {}, const std::optional<Value>& max = {});

/// A place that keeps the dtype and the shape of its first value.
class Variable : public Traced {
 public:
  explicit Variable(const Value& initial, std::string name = "a variable");
  Variable(const Variable&) = delete;

  operator Value() const;
  Variable& operator=(const Value& value);
  Variable& operator=(const Variable& other) { return *this = static_cast<Value>(other); }

  /// `*this = op(*this, value)`. A parallel loop reduces by "add", "subtract", "multiply", "maximum" and "minimum".
  Variable& update(std::string_view op, const Value& value);
  Variable& operator+=(const Value& value) { return update("add", value); }
  Variable& operator-=(const Value& value) { return update("subtract", value); }
  Variable& operator*=(const Value& value) { return update("multiply", value); }

 private:
  Handle handle_;
};

class Element;

/// An array inside a kernel.
class Buffer {
 public:
  explicit Buffer(Handle handle) : handle_(handle) {}

  DType dtype() const;
  int ndim() const;
  Value dim(std::int64_t axis) const;

  /// Takes an index for each axis. A negative literal counts from the end.
  Value load(const std::vector<Value>& indices) const;
  void store(const std::vector<Value>& indices, const Value& value) const;
  /// These are `+=` and `-=`. Many iterations of a parallel loop may update one element, and take effect in order.
  void add(const std::vector<Value>& indices, const Value& value) const;
  void subtract(const std::vector<Value>& indices, const Value& value) const;
  /// Loads or stores one element, as in `y(i, j) = x(j, i)`.
  template <class... Indices>
  Element operator()(const Indices&... indices) const;

  Handle handle() const { return handle_; }

 private:
  Handle handle_;
};

/// What `a(i)` gives: the element's value at that moment, or on the left of an assignment its place. So
/// `auto t = a(0); a(0) = a(1); a(1) = t;` swaps, and `t = 1` does not compile.
class Element : public Traced {
 public:
  Element(Buffer array, std::vector<Value> indices)
      : array_(array), indices_(std::move(indices)), value_(array.load(indices_)) {}
  Element(const Element&) = delete;

  operator Value() const { return value_; }
  Element& operator=(const Value& value) && {
    store(value);
    return *this;
  }
  Element& operator=(const Element& other) && {
    store(other.value_);
    return *this;
  }
  void operator+=(const Value& value) const&& { array_.add(indices_, value); }
  void operator-=(const Value& value) const&& { array_.subtract(indices_, value); }

 private:
  void store(const Value& value) {
    array_.store(indices_, value);
    value_ = astype(value, array_.dtype());
  }

  Buffer array_;
  std::vector<Value> indices_;
  Value value_;
};

template <class... Indices>
Element Buffer::operator()(const Indices&... indices) const {
  return {*this, {static_cast<Value>(indices)...}};
}

/// A new array, whose sizes and value follow from the kernel's scalar arguments and sizes.
Buffer full(const std::vector<Value>& shape, const Value& value, DType dtype);

/// Adds to what a call of the kernel returns.
void output(const Value& value);
void output(const Buffer& array);

/// A range of integers, as in Python.
struct Range {
  template <std::convertible_to<Value> T>
  Range(const T& end) : start(0), stop(end), step(1) {}
  Range(const Value& first, const Value& end, const Value& by = 1) : start(first), stop(end), step(by) {}

  Value start;
  Value stop;
  Value step;
};

using Block = std::function<void()>;
using Indices = std::vector<Value>;

/// These are the `for` of a Python kernel. They give what their iterations give in order, and run them at once where
/// that makes no difference. At the top level, a reduction into a variable follows the tree order.
void parallel_grid(const std::vector<Range>& ranges, const std::function<void(const Indices&)>& body);
inline void parallel_for(const Range& range, const std::function<void(Value)>& body) {
  parallel_grid({range}, [&](const Indices& at) { body(at[0]); });
}

/// Its reductions follow the order of its iterations, at the top level too.
void serial_for(const Range& range, const std::function<void(Value)>& body);
void while_loop(const std::function<Value()>& condition, const Block& body);
void if_then(const Value& condition, const Block& then, const Block& otherwise = {});
void break_loop();
void continue_loop();

/// Each gives the value at `offset` of the array function's draw from that key.
namespace random {
Value split(const Value& key, const Value& offset);
Value bits(const Value& key, const Value& offset, DType dtype = uint32);
Value uniform(const Value& key, const Value& offset, const Value& low = 0, const Value& high = 1,
              DType dtype = default_dtype());
Value normal(const Value& key, const Value& offset, DType dtype = default_dtype());
Value integers(const Value& key, const Value& offset, const Value& low, const Value& high, DType dtype = int64);
}  // namespace random

}  // namespace isobit::lang
