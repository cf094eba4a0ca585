#pragma once

#include <span>
#include <string>

#include "isobit/dtype.h"

namespace isobit::io {

/// Spells floats in one width and one notation, with their points in line, as NumPy's default options do.
class FloatColumn {
 public:
  /// `values` are all that will be spelled. With `shows_plus`, each gets a sign.
  FloatColumn(std::span<const double> values, DType dtype, bool shows_plus = false);

  std::string spell(double value) const;

 private:
  struct Digits {
    /// With the sign.
    std::string whole;
    std::string fraction;
    int exponent = 0;
  };
  std::string rounded(double value, int decimals) const;
  Digits split(const std::string& text) const;
  Digits shortest(double value) const;
  int width_from_point() const;

  DType dtype_;
  bool shows_plus_;
  bool is_scientific_ = false;
  int whole_width_ = 0;
  int fraction_width_ = 0;
  int exponent_width_ = 2;
};

}  // namespace isobit::io
