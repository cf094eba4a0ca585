#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/check.h"
#include "base/dtypes.h"
#include "base/integers.h"
#include "base/platform.h"
#include "io/float_column.h"
#include "isobit/array.h"

// The text is that of Python, whose arrays NumPy prints.
namespace isobit {
namespace {

constexpr int64_t most_in_full = 1000;
constexpr int64_t at_each_end = 3;
constexpr int64_t left_out = -1;
constexpr int line_width = 75;
constexpr std::string_view repr_start = "Array(";

/// The indices along an axis that are printed, with `left_out` where some are not.
std::vector<int64_t> shown_along(const Array& x, int axis) {
  const int64_t size = x.dim(axis);
  std::vector<int64_t> shown;
  for (int64_t i = 0; i < size; ++i) {
    if (i == at_each_end && size > 2 * at_each_end && x.size() > most_in_full) {
      shown.push_back(left_out);
      i = size - at_each_end;
    }
    shown.push_back(i);
  }
  return shown;
}

std::vector<Scalar> shown_elements(const Array& x) {
  const HostView host = x.to_host();
  const platform::DefaultFloatMode float_mode;
  std::vector<Scalar> elements;
  const auto collect = [&](const auto& self, const std::byte* first, int axis) -> void {
    if (axis == x.ndim()) return elements.push_back(read_element(first, x.dtype()));
    for (const int64_t i : shown_along(x, axis)) {
      if (i != left_out) self(self, first + i * host.strides[axis] * itemsize(x.dtype()), axis + 1);
    }
  };
  collect(collect, static_cast<const std::byte*>(host.data.get()), 0);
  return elements;
}

/// Python's `repr` of a float, without the ".0" of a whole number.
std::string spell_double(double value) { return std::isnan(value) ? "nan" : fmt::format("{}", value); }

std::string spell_number(bool value) { return value ? "True" : "False"; }
std::string spell_number(std::integral auto value) { return std::to_string(value); }
std::string spell_number(Scalar::BigInteger value) { return fmt::format("{:.0f}", value.nearest); }
std::string spell_number(double value) {
  const std::string text = spell_double(value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}
std::string spell_number(std::complex<double> value) {
  std::string imaginary = spell_double(value.imag()) + "j";
  if (value.real() == 0 && !std::signbit(value.real())) return imaginary;
  return fmt::format("({}{}{})", spell_double(value.real()), imaginary[0] == '-' ? "" : "+", imaginary);
}
std::string spell_scalar(const Scalar& number) {
  const platform::DefaultFloatMode float_mode;
  return std::visit([](const auto& value) { return spell_number(value); }, number.value());
}

std::vector<std::string> integer_words(const std::vector<Scalar>& elements, int least_width) {
  std::vector<std::string> words;
  int width = least_width;
  for (const Scalar& element : elements) width = std::max(width, length(words.emplace_back(spell_scalar(element))));
  for (std::string& word : words) word = fmt::format("{:>{}}", word, width);
  return words;
}

std::vector<std::string> float_words(const std::vector<Scalar>& elements, DType dtype) {
  const platform::DefaultFloatMode float_mode;
  std::vector<double> reals;
  std::vector<double> imaginaries;
  for (const Scalar& element : elements) {
    const auto* z = std::get_if<std::complex<double>>(&element.value());
    reals.push_back(z != nullptr ? z->real() : std::get<double>(element.value()));
    if (z != nullptr) imaginaries.push_back(z->imag());
  }
  const DType shown_as = detail::row_of(dtype).is_in_numpy ? part_dtype(dtype) : float32;
  const io::FloatColumn real_column(reals, shown_as);
  const io::FloatColumn imaginary_column(imaginaries, shown_as, true);
  std::vector<std::string> words;
  for (std::size_t i = 0; i < reals.size(); ++i) {
    std::string& word = words.emplace_back(real_column.spell(reals[i]));
    if (imaginaries.empty()) continue;
    word += imaginary_column.spell(imaginaries[i]);
    word.insert(word.find_last_not_of(' ') + 1, "j");
  }
  return words;
}

/// Lays out the axes from `axis` on, and moves `word` past their elements.
std::string lay_out(const Array& x, int axis, std::vector<std::string>::const_iterator& word) {
  if (axis == x.ndim()) return *word++;
  const std::string indent(repr_start.size() + axis + 1, ' ');
  const int inner_axes = x.ndim() - axis - 1;
  std::string text;
  int column = length(indent);
  for (const int64_t i : shown_along(x, axis)) {
    const std::string part = i == left_out ? "..." : lay_out(x, axis + 1, word);
    // Each line keeps room for the brackets that may close on it.
    if (!text.empty() && (inner_axes > 0 || column + length(part) > line_width - x.ndim())) {
      text += "," + std::string(std::max(inner_axes, 1), '\n') + indent;
      column = length(indent);
    } else if (!text.empty()) {
      text += ", ";
    }
    text += part;
    column += length(part) + 2;
  }
  return "[" + text + "]";
}

}  // namespace

std::string to_string(const Array& x) {
  const std::vector<Scalar> elements = x.size() > 0 ? shown_elements(x) : std::vector<Scalar>();
  const int least_width = x.dtype() == bool_ && x.ndim() > 0 ? length(spell_number(false)) : 0;
  const auto words = is_inexact(x.dtype()) ? float_words(elements, x.dtype()) : integer_words(elements, least_width);
  auto word = words.begin();
  return fmt::format("{}{}, dtype={}, device='{}')", repr_start, words.empty() ? "[]" : lay_out(x, 0, word), x.dtype(),
                     x.device().name());
}

std::ostream& operator<<(std::ostream& out, const Array& x) { return out << to_string(x); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name(dtype); }
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }
std::ostream& operator<<(std::ostream& out, const Device& device) { return out << device.name(); }
std::ostream& operator<<(std::ostream& out, const Scalar& number) { return out << spell_scalar(number); }

}  // namespace isobit
