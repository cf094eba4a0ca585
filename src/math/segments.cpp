#include "math/segments.h"

#include "math/number.h"

namespace isobit::math {
namespace {

Fields add_in_segment(const Fields& a, const Fields& b) {
  return choose(a[1] == b[1], {a[0] + b[0], a[1]}, choose(b[1] > a[1], b, a));
}

/// Whether one value wins over another, whatever their ranks.
using Beats = Value (*)(Value, Value);

Value is_greater(Value a, Value b) { return a > b; }
Value is_less(Value a, Value b) { return a < b; }
Value differs(Value a, Value b) { return is_float(a.dtype()) ? bits(canonical(a)) != bits(canonical(b)) : a != b; }
Value raises(Value a, Value b) { return differs(max(a, b), b); }
Value lowers(Value a, Value b) { return differs(min(a, b), b); }

template <bool last_wins_tie, Beats beats = nullptr>
Fields choose_in_segment(const Fields& a, const Fields& b) {
  Value wins = last_wins_tie ? b[0] > a[0] : b[0] < a[0];
  if constexpr (beats != nullptr) wins = beats(b[2], a[2]) | (wins & !beats(a[2], b[2]));
  wins = (a[0] < 0) | ((b[0] >= 0) & wins);
  return choose((b[1] > a[1]) | ((b[1] == a[1]) & wins), b, a);
}

uint64_t no_sum(DType dtype, int field) { return field == 1 ? lowest_bits(dtype) : 0; }
uint64_t no_winner(DType dtype, int field) { return field == 0 ? low_bits(bit_width(dtype)) : no_sum(dtype, field); }
Number first_field(const Fields& totals) { return {totals[0]}; }

template <bool last_wins_tie, Beats beats = nullptr>
constexpr Reduction segment_choice{"choose", choose_in_segment<last_wins_tie, beats>, no_winner, first_field};

}  // namespace

const Reduction segmented_sum{"sum", add_in_segment, no_sum, first_field};
const Reduction segmented_first = segment_choice<false>;
const Reduction segmented_last = segment_choice<true>;
const Reduction segmented_maximum = segment_choice<false, raises>;
const Reduction segmented_minimum = segment_choice<false, lowers>;
const Reduction segmented_first_greatest = segment_choice<false, is_greater>;
const Reduction segmented_last_greatest = segment_choice<true, is_greater>;
const Reduction segmented_first_least = segment_choice<false, is_less>;
const Reduction segmented_last_least = segment_choice<true, is_less>;

}  // namespace isobit::math
