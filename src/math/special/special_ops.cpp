#include <array>

#include "math/distributions.h"
#include "math/special/functions.h"

namespace isobit::math {
namespace {

constexpr ElementwiseOp special(const char* name, Builders<Value> build, int cost) {
  return {name, {.operands = Rule::Operands::inexact, .computes = true}, Domain::all, build, {}, cost};
}

template <auto function, auto choice, class... Operands>
Value with_choice(Operands... operands) {
  return function(operands..., choice);
}

constexpr auto special_table = std::to_array<ElementwiseOp>({
    special("erfcx", erfcx, 110),
    special("log_ndtr", log_ndtr, 200),
    special("ndtri", ndtri, 350),
    special("trigamma", trigamma, 200),
    special("zeta", zeta, 700),
    special("igamma", lower_gamma, 700),
    special("igammac", upper_gamma, 700),
    special("gamma_quantile_slope", gamma_quantile_slope, 600),
    special("beta_quantile_slope", beta_quantile_slope, 700),
    special("i0e", scaled_i0, 120),
    special("i1e", scaled_i1, 130),
    special("k0e", with_choice<scaled_bessel_k, 0, Value>, 400),
    special("k1e", with_choice<scaled_bessel_k, 1, Value>, 400),
    special("j0", with_choice<bessel_j, 0, Value>, 220),
    special("j1", with_choice<bessel_j, 1, Value>, 220),
    special("y0", with_choice<bessel_y, 0, Value>, 300),
    special("y1", with_choice<bessel_y, 1, Value>, 300),
    special("airy_ai", airy_ai, 700),
    special("chebyshev_t", with_choice<chebyshev, Chebyshev::t, Value, Value>, 150),
    special("chebyshev_u", with_choice<chebyshev, Chebyshev::u, Value, Value>, 150),
    special("chebyshev_v", with_choice<chebyshev, Chebyshev::v, Value, Value>, 150),
    special("chebyshev_w", with_choice<chebyshev, Chebyshev::w, Value, Value>, 150),
    special("hermite_h", hermite_h, 120),
    special("hermite_he", hermite_he, 120),
    special("laguerre", laguerre, 120),
    special("legendre", legendre, 120),
    special("binomial", binomial_draw, 700),
});

}  // namespace

std::span<const ElementwiseOp> special_ops() { return special_table; }

}  // namespace isobit::math
