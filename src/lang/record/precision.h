#pragma once

#include <span>

#include "isobit/lang.h"

// Which float a kernel computes in where no array's element decides, as in `i * 0.1`.
//
// It is float32, unless the kernel has a float64 or complex128 array, the default dtype is float64, or the number stems
// from a NumPy float64. Then the result is *provisional*: a float64 that counts as float32 beside a narrower float. So
// `x[i] * (i * 0.1)` is float32 for a float32 `x` in any kernel.
namespace isobit::lang {

/// Calls `record`, and again each time that the recording learns something that changes its earlier dtypes.
void record_in_precision(const std::function<void()>& record);
/// Call these for each of the kernel's arrays, and for each literal and number argument.
void note_array(DType dtype);
void note_number(const Scalar& number);

/// Whether the kernel has a float64 or complex128 array, or the default dtype is float64.
bool has_float64();
bool is_provisional(const Value& value);
Value provisional(const Value& value);
/// The dtype of an array that is filled with `value`.
DType fill_dtype(const Value& value);
/// Gives `value` the type of a variable that held `old`. Throws a TypeError if the variable's type would change.
Value same_type(std::string_view name, const Value& old, const Value& value);

/// The dtype in which these values meet, if none of them is a fixed float.
DType default_float(std::span<const Value> values);
/// Whether it is a float or a complex number that is neither weak nor provisional.
bool is_fixed_float(const Value& value);
/// What a provisional value counts as beside a fixed float.
constexpr DType narrow_dtype(DType provisional) { return provisional == float64 ? float32 : complex64; }

/// Casts `value` to the dtype of `model`. The result is provisional if `model` is.
Value cast_like(const Value& value, const Value& model);
/// Refuses a weak number that is infinite in the default `dtype`. A literal is checked now, and others at each call.
void require_default_holds(std::string_view op, const Value& value, DType dtype);

/// If any operands are provisional, this calls `op` with them cast to what they count as. Otherwise it gives nothing.
std::optional<Value> with_fixed_dtypes(const std::vector<Value>& operands,
                                       const std::function<Value(const std::vector<Value>&)>& op);

/// What a Variable starts from, and what it then takes for `value`. One that starts provisional has the dtype of the
/// first fixed float that it is ever given.
Value first_value(int variable, const Value& initial);
Value next_value(int variable, std::string_view name, const Value& old, const Value& value);

/// Records an exact comparison between an integer and a float. Returns nothing for any other op or operands.
std::optional<Value> compare_kinds(std::string_view op, const std::vector<Value>& operands);

}  // namespace isobit::lang
