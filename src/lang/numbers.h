#pragma once

#include "block/fields.h"

namespace isobit::lang {

using block::Fields;
using block::fields_of;
using block::load_number;
using block::number_of;
using block::store_number;
using math::Number;

/// Builds a number from `make(part, the part's dtype)`, which is called twice for a complex dtype.
Number from_parts(DType dtype, const auto& make) {
  const ir::Value real = make(0, part_dtype(dtype));
  return {real, is_complex(dtype) ? make(1, part_dtype(dtype)) : ir::Value()};
}

inline Number filled(ir::Builder& builder, DType dtype, int lanes, uint64_t bits = 0) {
  return from_parts(dtype, [&](int /*part*/, DType own) { return builder.constant_bits({own, lanes}, bits); });
}

/// Gives `a` where the condition holds or is absent, and `b` elsewhere.
inline Number choose(ir::Value condition, const Number& a, const Number& b) {
  return condition.exists() ? select_number(condition, a, b) : a;
}

}  // namespace isobit::lang
