#pragma once

#include <array>
#include <vector>

#include "math/floats.h"

// The methods that several special functions and draws share.
namespace isobit::math {

/// Calls `step(state)` in the lanes where `is_active` holds, each for as long as it returns true there. A lane that has
/// finished keeps its state, so its neighbours have no say in its result.
template <std::size_t count>
std::array<Value, count> iterate(std::array<Value, count> state, Value is_active, const auto& step) {
  const std::vector<ir::Variable> kept(state.begin(), state.end());
  const ir::Variable goes_on(is_active);
  const auto read = [&] {
    for (std::size_t i = 0; i < count; ++i) state[i] = kept[i].get();
    return state;
  };
  is_active.builder().while_loop([&] { return any(goes_on.get()); },
                                 [&] {
                                   const Value was_active = goes_on.get();
                                   std::array<Value, count> next = read();
                                   goes_on.set(was_active & step(next));
                                   for (std::size_t i = 0; i < count; ++i)
                                     kept[i].set(select(was_active, next[i], state[i]));
                                 });
  return read();
}

/// `log1p_tail` serves up to this size of argument.
inline constexpr double log1p_tail_limit = 0.25;

/// The terms of log(1 + x)'s series from x^`first` on, divided by that power. Subtracting the others would cancel.
inline Value log1p_tail(Value x, int first) {
  std::vector<double> series((fraction_bits(x.dtype()) + 1) / 2);
  for (int i = 0; i < length(series); ++i) series[i] = ((first + i) % 2 == 1 ? 1.0 : -1.0) / (first + i);
  return polynomial(x, series);
}

}  // namespace isobit::math
