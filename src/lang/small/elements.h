#pragma once

#include "bridge/lang.h"
#include "bridge/small_arrays.h"
#include "isobit/elementwise.h"
#include "lang/record/recorder.h"
#include "layout/view.h"

// What the functions of small arrays share.
namespace isobit::lang {

SmallArray map_elements(const SmallArray& x, const std::function<Value(const Value&)>& function);
/// Casts the values to the dtype in which they meet. They stay weak if all are.
std::vector<Value> promoted_elements(std::vector<Value> values);

/// Leaves a value of that dtype as it is, so that a provisional one stays so.
inline Value in_dtype(const Value& x, DType dtype) { return x.dtype() == dtype && !x.is_weak() ? x : astype(x, dtype); }
/// Bool and integers become the kernel's default float.
inline Value as_inexact(const Value& x) { return settled(is_inexact(x.dtype()) ? x : x * 1.0); }

/// Combines the leaves in the tree order.
template <class Leaf>
Leaf fold_as_tree(std::vector<Leaf> level, const auto& combine) {
  while (level.size() > 1) {
    std::vector<Leaf> next;
    for (int i = 0; i < length(level); i += 2)
      next.push_back(i + 1 < length(level) ? combine(level[i], level[i + 1]) : level[i]);
    level = std::move(next);
  }
  return level[0];
}
/// The tree of `sum`, with its last +0.0, in the dtype of the terms.
Value sum_as_tree(std::vector<Value> terms);
/// The power of 2 at or below a magnitude, kept to where it and its reciprocal are normal numbers.
struct Binade {
  explicit Binade(const Value& magnitude);

  Value unit;
  Value reciprocal;
};
/// Makes a complex number of two floats.
Value from_real_and_imag(const Value& real, const Value& imag);

}  // namespace isobit::lang
