#include <cmath>
#include <ostream>

#include "base/check.h"
#include "base/dtypes.h"
#include "base/platform.h"
#include "isobit/array.h"

namespace isobit {
namespace {

/// A float gets the fewest digits that tell it from its neighbours in the dtype that it is computed in.
std::string spell_element(const Scalar::Value& value, DType dtype) {
  const auto digits = [&](double x) {
    return part_dtype(dtype) == float64 ? fmt::format("{}", x) : fmt::format("{}", static_cast<float>(x));
  };
  if (dtype == bool_) return std::get<bool>(value) ? "true" : "false";
  if (is_signed(dtype)) return std::to_string(std::get<int64_t>(value));
  if (is_unsigned(dtype)) return std::to_string(std::get<uint64_t>(value));
  if (is_float(dtype)) return digits(std::get<double>(value));
  const auto z = std::get<std::complex<double>>(value);
  return digits(z.real()) + (std::signbit(z.imag()) ? "" : "+") + digits(z.imag()) + "j";
}

/// Spells the axes from `axis` on, starting at the element `first`.
std::string spell_axes(const Array& x, const Strides& strides, const std::byte* first, int axis) {
  constexpr int64_t most_in_full = 1000;
  constexpr int64_t at_each_end = 3;
  if (axis == x.ndim()) return spell_element(read_element(first, x.dtype()).value(), x.dtype());
  const std::string gap = axis + 1 == x.ndim() ? ", " : ",\n" + std::string(std::size("Array(") + axis, ' ');
  std::string text = "[";
  for (int64_t i = 0; i < x.dim(axis); ++i) {
    if (i == at_each_end && x.dim(axis) > 2 * at_each_end && x.size() > most_in_full) {
      text += gap + "...";
      i = x.dim(axis) - at_each_end;
    }
    text += (i > 0 ? gap : "") + spell_axes(x, strides, first + i * strides[axis] * itemsize(x.dtype()), axis + 1);
  }
  return text + "]";
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Array& x) {
  const HostView host = x.to_host();
  const platform::DefaultFloatMode float_mode;
  const auto* first = static_cast<const std::byte*>(host.data.get());
  const std::string elements = x.size() > 0 ? spell_axes(x, host.strides, first, 0) : "[]";
  return out << fmt::format("Array({}, dtype={}, device='{}')", elements, x.dtype(), x.device().name());
}

}  // namespace isobit
