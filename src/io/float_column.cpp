#include "io/float_column.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <locale>
#include <sstream>

#include "base/check.h"
#include "base/dtypes.h"
#include "base/integers.h"

namespace isobit::io {
namespace {

constexpr int most_decimals = 8;

double nearest_in(DType dtype, double value) { return decode_float(encode_float(value, dtype), dtype); }

/// Unlike `strtod`, it does not depend on the program's locale.
double parse_decimal(const std::string& text) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  double value = 0;
  return in >> value ? value : std::numeric_limits<double>::quiet_NaN();
}

bool needs_exponents(std::span<const double> values, DType dtype) {
  double least = std::numeric_limits<double>::infinity();
  double greatest = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    least = std::min(least, std::abs(value));
    greatest = std::max(greatest, std::abs(value));
  }
  // From here on, plain notation would show digits that the dtype does not hold.
  const double too_large = dtype == float16 ? 1e3 : dtype == float32 ? 1e6 : 1e8;
  return greatest >= too_large || least < nearest_in(dtype, 1e-4) || nearest_in(dtype, greatest / least) > 1e3;
}

}  // namespace

FloatColumn::FloatColumn(std::span<const double> values, DType dtype, bool shows_plus)
    : dtype_(dtype), shows_plus_(shows_plus), is_scientific_(needs_exponents(values, dtype)) {
  int word_width = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      word_width = std::max(word_width, shows_plus || value < 0 ? 4 : 3);
      continue;
    }
    const Digits digits = shortest(value);
    whole_width_ = std::max(whole_width_, length(digits.whole));
    fraction_width_ = std::max(fraction_width_, length(digits.fraction));
    if (std::abs(digits.exponent) >= 100) exponent_width_ = 3;
  }
  whole_width_ = std::max(whole_width_, word_width - width_from_point());
}

int FloatColumn::width_from_point() const { return 1 + fraction_width_ + (is_scientific_ ? 2 + exponent_width_ : 0); }

std::string FloatColumn::rounded(double value, int decimals) const {
  return is_scientific_ ? fmt::format("{:.{}e}", value, decimals) : fmt::format("{:.{}f}", value, decimals);
}

FloatColumn::Digits FloatColumn::split(const std::string& text) const {
  const std::size_t end = std::min(text.find('e'), text.size());
  const std::size_t point = std::min(text.find('.'), end);
  return {(shows_plus_ && text[0] != '-' ? "+" : "") + text.substr(0, point),
          point < end ? text.substr(point + 1, end - point - 1) : "",
          end < text.size() ? std::stoi(text.substr(end + 1)) : 0};
}

/// The fewest decimals that tell the value from its neighbours in the dtype, or else `most_decimals`.
FloatColumn::Digits FloatColumn::shortest(double value) const {
  const auto stands_for_value = [&](const std::string& text) {
    return nearest_in(dtype_, parse_decimal(text)) == value;
  };
  std::string text;
  for (int decimals = 0; decimals <= most_decimals; ++decimals) {
    // A power of two has more room on its far side, so a tie may have to be rounded that way.
    const std::string outward = rounded(std::nextafter(value, 2 * value), decimals);
    text = rounded(value, decimals);
    if (!stands_for_value(text) && stands_for_value(outward)) text = outward;
    if (stands_for_value(text)) break;
  }
  Digits digits = split(text);
  digits.fraction.erase(digits.fraction.find_last_not_of('0') + 1);
  return digits;
}

std::string FloatColumn::spell(double value) const {
  if (!std::isfinite(value)) {
    const std::string sign = value < 0 ? "-" : shows_plus_ ? "+" : "";
    return fmt::format("{:>{}}", sign + (std::isnan(value) ? "nan" : "inf"), whole_width_ + width_from_point());
  }
  Digits digits = shortest(value);
  if (is_scientific_ && length(digits.fraction) < fraction_width_) digits = split(rounded(value, fraction_width_));
  return fmt::format("{:>{}}.{:<{}}", digits.whole, whole_width_, digits.fraction, fraction_width_) +
         (is_scientific_ ? fmt::format("e{:+0{}}", digits.exponent, exponent_width_ + 1) : "");
}

}  // namespace isobit::io
