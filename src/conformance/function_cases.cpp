#include <limits>

#include "base/check.h"
#include "conformance/cases.h"
#include "isobit/isobit.h"
#include "math/ops.h"

namespace isobit::conformance {
namespace {

const std::vector<DType> every_dtype(all_dtypes.begin(), all_dtypes.end());

Array apply(const math::ElementwiseOp& op, const Operands& x) {
  if (op.arity() == 1) return detail::apply(op.name, {x.varied(0)});
  if (op.arity() == 2) return detail::apply(op.name, {x.varied(0), x.varied(1)});
  return detail::apply(op.name, {x.varied(0), x.varied(1), x.varied(2)});
}

}  // namespace

Group elementwise_cases() {
  Group group{.name = "elementwise", .cases = {}, .is_elementwise = true, .meets_subnormals = true};
  for (const math::ElementwiseOp& op : math::elementwise_ops())
    group.cases.push_back({op.name, every_dtype, [&op](const Operands& x) { return apply(op, x); }});
  group.cases.push_back(
      {"clip", every_dtype, [](const Operands& x) { return clip(x.varied(0), x.varied(1), x.varied(2)); }});
  group.cases.push_back({"less_than_int64", every_dtype,
                         [](const Operands& x) { return x.varied(0) < astype(real(x.varied(1)), int64); }});
  group.cases.push_back({"whole_pow", {complex64, complex128}, [](const Operands& x) {
                           return pow(x.varied(0), astype(real(x.varied(1)), int8));
                         }});
  // Too few operands lie next to ±1, where erfinv has a polynomial of its own.
  group.cases.push_back(
      {"erfinv_tail", {float32, float64}, [](const Operands& x) { return erfinv(tanh(x.varied(0))); }});
  for (const DType to : all_dtypes) {
    group.cases.push_back(
        {fmt::format("to_{}", to), every_dtype, [to](const Operands& x) { return astype(x.varied(0), to); }, to});
  }
  return group;
}

Group row_cases() {
  Group group{.name = "rows", .cases = {}, .meets_subnormals = true};
  const auto add = [&](std::string name, auto function) {
    group.cases.push_back({std::move(name), every_dtype, [function](const Operands& x) { return function(x.rows()); }});
  };
  const auto add_plain = [&](const char* name, auto function) {
    add(name, [function](const Array& x) { return function(x, -1, {}); });
  };
  const auto add_ordered = [&](const std::string& name, auto function) {
    add_plain(name.c_str(), function);
    add(name + "_inner_tree",
        [function](const Array& x) { return function(x, -1, {.ordering = Ordering::inner_tree}); });
  };
  add_ordered("sum", &sum);
  add_ordered("prod", &prod);
  add_ordered("mean", &mean);
  add_ordered("var", &var);
  add_ordered("std", &isobit::std);
  add_ordered("vector_norm", &vector_norm);
  add_plain("min", &min);
  add_plain("max", &max);
  add_plain("argmin", &argmin);
  add_plain("argmax", &argmax);
  add_plain("all", &all);
  add_plain("any", &any);
  add_plain("count_nonzero", &count_nonzero);
  add_plain("cumulative_sum", &cumulative_sum);
  add_plain("cumulative_prod", &cumulative_prod);
  add_plain("logsumexp", &nn::logsumexp);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (const double order : {0.0, 1.0, 3.0, infinity, -infinity})
    add(fmt::format("vector_norm_{}", order), [order](const Array& x) { return vector_norm(x, -1, {.ord = order}); });
  add("softmax", [](const Array& x) { return nn::softmax(x); });
  add("log_softmax", [](const Array& x) { return nn::log_softmax(x); });
  add("rms_norm", [](const Array& x) { return nn::rms_norm(x); });
  add("layer_norm", [](const Array& x) { return nn::layer_norm(x); });
  return group;
}

}  // namespace isobit::conformance
