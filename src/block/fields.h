#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "math/number.h"
#include "math/reductions.h"

// The core of the kernel language: parallel loops, tiles and the tree order, as builders of IR. The library's kernels
// call it directly. Users' kernels are recorded and checked first, in src/lang, and then lowered through it.
namespace isobit::block {

using ir::Value;
using math::choose;

/// One element: a value, the two parts of a complex number, or the partials of several reductions.
using Fields = std::vector<Value>;
/// Joins a left and a right subtree. It is associative, apart from rounding.
using Combine = std::function<Fields(const Fields&, const Fields&)>;

inline Fields fields_of(const math::Number& x) { return x.is_complex() ? Fields{x.real, x.imag} : Fields{x.real}; }
inline math::Number number_of(const Fields& x) { return {x[0], x.size() > 1 ? x[1] : Value()}; }

template <class F, class... Rest>
Fields per_field(F f, const Fields& first, const Rest&... rest) {
  Fields result(first.size());
  for (std::size_t field = 0; field < result.size(); ++field) result[field] = f(first[field], rest[field]...);
  return result;
}

inline Fields splat(const Fields& element, int lanes) {
  return per_field([&](Value field) { return ir::splat(field, lanes); }, element);
}

inline Fields exchanged(const Fields& element, int thread_mask) {
  return per_field([&](Value field) { return ir::exchange(field, thread_mask); }, element);
}

class FieldsVariable {
 public:
  explicit FieldsVariable(const Fields& initial) : fields_(initial.begin(), initial.end()) {}

  Fields get() const {
    Fields values(fields_.size());
    std::ranges::transform(fields_, values.begin(), &ir::Variable::get);
    return values;
  }
  const std::vector<ir::Variable>& variables() const { return fields_; }
  void set(const Fields& values) const {
    for (int field = 0; field < length(values); ++field) fields_[field].set(values[field]);
  }

 private:
  std::vector<ir::Variable> fields_;
};

/// Memory holds a bool as a uint8.
constexpr DType stored_dtype(DType dtype) { return dtype == bool_ ? uint8 : dtype; }

// Complex numbers lie in memory as pairs of parts. The addresses here count whole numbers, in a memory of parts.

math::Number load_interleaved(ir::Builder& builder, const ir::Address& address, int lanes);
void store_interleaved(ir::Builder& builder, const ir::Address& address, const math::Number& value);

/// The address is in elements of `dtype`, which may be bool or complex.
math::Number load_number(ir::Builder& builder, const ir::Address& address, DType dtype, int lanes = 1);
void store_number(ir::Builder& builder, const ir::Address& address, const math::Number& value);

}  // namespace isobit::block
