#include "conformance/suite.h"
#include "isobit/isobit.h"
#include "math/special/functions.h"

namespace isobit::conformance {
namespace {

/// From 1/3000 to 3000, or from 10^-7 to 10^7 if `spread` is 4.
Array positive_values(In x, int number, double spread = 2) { return exp(spread * x.tame({601}, number)); }

Array apply_special(const math::ElementwiseOp& op, In x) {
  const Array signed_values = sinh(x.tame({601}, 1));
  const Array a = positive_values(x, 0, 4);
  if (op.arity() == 1) return detail::apply(op.name, {concat({signed_values, 1 / (1 + a)})});
  if (op.arity() == 2) {
    const Array near = a + sqrt(a) * x.tame({601}, 2);
    const bool is_of_gamma = std::string_view(op.name).find("gamma") != std::string_view::npos;
    return is_of_gamma ? detail::apply(op.name, {a, near})
                       : detail::apply(op.name, {round(signed_values), sqrt(a) - 9});
  }
  const Array share = sigmoid(x.tame({601}, 2));
  if (std::string_view(op.name) == "binomial") return detail::apply(op.name, {floor(share * 0x1p52), a, share});
  return detail::apply(op.name, {share, a, a + positive_values(x, 3, 4)});
}

}  // namespace

CaseGroup special_cases() {
  CaseGroup group{.name = "special", .cases = {}};
  for (const math::ElementwiseOp& op : math::special_ops())
    group.cases.push_back({op.name, {float64}, [&op](In x) { return apply_special(op, x); }});
  const auto add_draw = [&](const char* name, auto draw) {
    group.cases.push_back({name, {float32, float64}, [draw](In x) { return draw(random::key(2026, x.device), x); }});
  };
  // These concentrations are too large for a value to be subnormal.
  const auto moderate = [](In x, int number) { return positive_values(x, number) + 0.4; };
  add_draw("random_gamma", [=](const Array& key, In x) { return random::gamma(key, moderate(x, 0)); });
  add_draw("random_beta", [=](const Array& key, In x) { return random::beta(key, moderate(x, 0), moderate(x, 1)); });
  add_draw("random_dirichlet",
           [](const Array& key, In x) { return random::dirichlet(key, abs(x.tame({99, 7})) + 0.4); });
  add_draw("random_poisson", [](const Array& key, In x) { return random::poisson(key, positive_values(x, 0, 4)); });
  return group;
}

}  // namespace isobit::conformance
