#pragma once

#include <vector>

#include "base/integers.h"
#include "isobit/dtype.h"

namespace isobit::fft {

/// The roots of unity of one order, correctly rounded. The host's sin and cos have no say in them.
class Roots {
 public:
  /// A double-word number, whose value is high + low.
  struct Wide {
    double high = 0;
    double low = 0;
  };
  template <class Part>
  struct Complex {
    Part real;
    Part imag;
  };

  explicit Roots(int64_t order);

  /// exp(-2πi · power / order), with parts that the float `dtype` holds exactly. A part that is zero is +0.
  Complex<double> operator()(int64_t power, DType dtype) const;

 private:
  int64_t order_;
  /// An angle in the first octant is the sum of a coarse and a fine one, so the tables are far shorter than the order.
  std::vector<Complex<Wide>> coarse_;
  std::vector<Complex<Wide>> fine_;
};

}  // namespace isobit::fft
