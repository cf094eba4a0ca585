#include <limits>

#include "base/check.h"
#include "base/dtypes.h"
#include "conformance/suite.h"
#include "isobit/isobit.h"
#include "math/ops.h"

namespace isobit::conformance {
namespace {

const std::vector<DType> every_dtype(all_dtypes.begin(), all_dtypes.end());
const std::vector one{float32};
const std::vector floats{bfloat16, float32, float64};
const std::vector mixed{int8, int64, float16, float32, complex128};

Array apply(const math::ElementwiseOp& op, In x) {
  if (op.arity() == 1) return detail::apply(op.name, {x.varied(0)});
  if (op.arity() == 2) return detail::apply(op.name, {x.varied(0), x.varied(1)});
  return detail::apply(op.name, {x.varied(0), x.varied(1), x.varied(2)});
}

Array scattered(In x, std::int64_t rows, std::int64_t width, std::int64_t updates, bool is_skewed = false) {
  return x.tame({rows, width}).at({x.indices({updates}, rows, is_skewed)}).add(x.tame({updates, width}, 1));
}

Array multiplied(In x, std::int64_t rows, std::int64_t depth, std::int64_t columns,
                 Ordering ordering = Ordering::tree) {
  return matmul(x.tame({rows, depth}), x.tame({depth, columns}, 1), {widened(x.dtype), ordering});
}

Array grouped(In x, const Array& a, const Array& b) {
  return grouped_matmul(a, b, sort(x.indices({4}, 150)),
                        {.ordering = x.dtype == float32 ? Ordering::tree : Ordering::hopper});
}

Array attended(In x, std::int64_t queries, Ordering ordering) {
  return nn::attention(x.tame({2, 2, queries, 16}), x.tame({2, 1, 300, 16}, 1), x.tame({2, 1, 300, 24}, 2),
                       {.causal = true, .key_start = x.indices({2}, 30), .ordering = ordering});
}

Array key(In x) { return random::key(2026, x.device); }

Ordering usual_ordering(DType dtype) {
  return dtype == float32 ? Ordering::tree : dtype == bfloat16 ? Ordering::hopper : Ordering::ampere;
}

/// The results and the gradients of one call, end to end.
Array attended_both_ways(In x, const nn::AttentionOptions& options) {
  const Array q = x.tame({2, 70, 8}) / 4;
  const Array k = x.tame({1, 70, 8}, 1);
  const Array v = x.tame({1, 70, 8}, 2);
  const nn::Attended forward = nn::attention_with_lse(q, k, v, options);
  const nn::AttentionGradients gradients = nn::attention_backward(x.tame({2, 70, 8}, 3), q, k, v, forward, options);
  return concat({forward.result, forward.lse, gradients.q, gradients.k, gradients.v}, {});
}

Array attended_in_a_window(In x) {
  return attended_both_ways(x, {.causal = true, .ordering = usual_ordering(x.dtype), .window = 20, .evicted = 1000});
}

Array attended_with_extras(In x) {
  return attended_both_ways(x, {.ordering = usual_ordering(x.dtype),
                                .offsets = sort(x.indices({3}, 70)),
                                .mask = x.tame({70, 70}, 4),
                                .softcap = 2,
                                .sinks = x.tame({2}, 5),
                                .dropout = 0.25,
                                .dropout_key = key(x)});
}

Array attended_by_pages(In x) {
  return nn::attention(x.tame({2, 1, 8}), x.tame({9, 1, 16, 8}, 1), x.tame({9, 1, 16, 8}, 2),
                       {.ordering = usual_ordering(x.dtype), .block_table = x.indices({70}, 9)});
}

}  // namespace

CaseGroup elementwise_cases() {
  CaseGroup group{.name = "elementwise", .cases = {}, .is_elementwise = true, .meets_subnormals = true};
  const auto add = [&](std::string name, const std::vector<DType>& dtypes, auto run, DType also_needs = bool_) {
    group.cases.push_back({std::move(name), dtypes, run, also_needs});
  };
  for (const math::ElementwiseOp& op : math::elementwise_ops())
    add(op.name, every_dtype, [&op](In x) { return apply(op, x); });
  add("clip", every_dtype, [](In x) { return clip(x.varied(0), x.varied(1), x.varied(2)); });
  add("less_than_int64", every_dtype, [](In x) { return x.varied(0) < astype(real(x.varied(1)), int64); });
  add("whole_pow", {complex64, complex128}, [](In x) { return pow(x.varied(0), astype(real(x.varied(1)), int8)); });
  // Too few inputs lie next to ±1, where erfinv has a polynomial of its own.
  add("erfinv_tail", {float32, float64}, [](In x) { return erfinv(tanh(x.varied(0))); });
  for (const DType to : all_dtypes)
    add(fmt::format("to_{}", to), every_dtype, [to](In x) { return astype(x.varied(0), to); }, to);
  return group;
}

CaseGroup row_cases() {
  CaseGroup group{.name = "rows", .cases = {}, .meets_subnormals = true};
  const auto add = [&](std::string name, auto function) {
    group.cases.push_back({std::move(name), every_dtype, [function](In x) { return function(x.rows()); }});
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
  add("cumulative_max", [](const Array& x) { return cumulative_max(x, -1); });
  add("cumulative_min", [](const Array& x) { return cumulative_min(x, -1); });
  add("logcumsumexp", [](const Array& x) { return nn::logcumsumexp(x); });
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (const double order : {0.0, 1.0, 3.0, infinity, -infinity})
    add(fmt::format("vector_norm_{}", order), [order](const Array& x) { return vector_norm(x, -1, {.ord = order}); });
  add("softmax", [](const Array& x) { return nn::softmax(x); });
  add("log_softmax", [](const Array& x) { return nn::log_softmax(x); });
  add("rms_norm", [](const Array& x) { return nn::rms_norm(x); });
  add("layer_norm", [](const Array& x) { return nn::layer_norm(x); });
  return group;
}

// The sizes below are chosen to reach each strategy, and to leave ragged edges.
// clang-format off
CaseGroup schedule_cases() {
  return {"schedules", {
    {"strided_map", mixed, [](In x) { return x.tame({301, 443})[{Slice{.step = -1}, Slice{1, {}, 2}}] * x.tame({221}, 1); }},
    {"transposed_map", mixed, [](In x) { return x.tame({260, 260}) + transpose(x.tame({260, 260}, 1)); }},
    {"concat", mixed, [](In x) { return concat({x.tame({9, 31}), roll(x.tame({9, 8}, 1), {3})}, 1); }},
    {"stencil", one, [](In x) { const Array u = x.tame({67, 130}); return roll(u, {1}, Axes{1}) - 2 * u + pad(u, 1, Padding::reflect)[{Slice{2, {}}, Slice{{}, -2}}] * pad(u, 1)[{Slice{{}, -2}, Slice{2, {}}}]; }},
    {"pad", mixed, [](In x) { return pad(pad(pad(x.tame({3, 5}), {{1, 12}}, Padding::symmetric), 2, Padding::edge), {{0, 3}}, Padding::wrap); }},
    {"transposed_sum", one, [](In x) { return sum(transpose(x.tame({1031, 517}))); }},
    {"tiny_row_sums", one, [](In x) { return sum(x.tame({5001, 3}), 1); }},
    {"row_sums", mixed, [](In x) { return sum(x.tame({37, 4099}), 1); }},
    {"whole_sum", mixed, [](In x) { return sum(x.tame({400'003})); }},
    {"column_sums", mixed, [](In x) { return sum(x.tame({2999, 68}), 0); }},
    {"inner_tree_chain", floats, [](In x) { return sum(x.tame({3, 50'001}), 1, {.ordering = Ordering::inner_tree}); }},
    {"long_argmax", floats, [](In x) { return argmax(x.tame({3, 70'001}), 1); }},
    {"held_softmax", floats, [](In x) { return nn::softmax(x.tame({19, 4096})); }},
    {"long_softmax", one, [](In x) { return nn::log_softmax(x.tame({2, 150'001})); }},
    {"column_softmax", one, [](In x) { return nn::softmax(x.tame({300, 36}), 0); }},
    {"held_layer_norm", floats, [](In x) { return nn::layer_norm(x.tame({65, 768}), x.tame({768}, 1), x.tame({768}, 2)); }},
    {"batch_norm", floats, [](In x) { return nn::batch_norm(x.tame({5, 12, 7, 9}), x.tame({12}, 1), x.tame({12}, 2)); }},
    {"batch_norm_channels_last", one, [](In x) { return nn::batch_norm(moveaxis(x.tame({9, 15, 14, 24}), {-1}, {1}), x.tame({24}, 1)); }},
    {"group_norm", floats, [](In x) { return nn::group_norm(x.tame({5, 12, 7, 9}), 4, x.tame({12}, 1), x.tame({12}, 2)); }},
    {"group_norm_channels_last", one, [](In x) { return nn::group_norm(moveaxis(x.tame({3, 12, 12, 20}), {-1}, {1}), 4); }},
    {"row_scans", mixed, [](In x) { return cumulative_sum(x.tame({33, 1000}), 1); }},
    {"long_scan", mixed, [](In x) { return cumulative_sum(x.tame({200'003})); }},
    {"column_scans", one, [](In x) { return cumulative_sum(x.tame({1501, 40}), 0); }},
  }};
}

CaseGroup matmul_cases() {
  return {"products", {
    {"matmul", {int8, bfloat16, float32, float64, complex64}, [](In x) { return multiplied(x, 37, 531, 68); }},
    {"matmul_turned", one, [](In x) { return nn::gelu(matmul(transpose(x.tame({300, 20})), transpose(x.tame({33, 300}, 1))) + x.tame({33}, 2)); }},
    {"matmul_row", one, [](In x) { return multiplied(x, 1, 2100, 200); }},
    {"vecdot", {int64, float32}, [](In x) { return vecdot(x.tame({21, 1300}), x.tame({21, 1300}, 1)); }},
    {"einsum", one, [](In x) { return einsum("iij,klm,mnj,l->nk", {x.tame({3, 3, 5}), x.tame({4, 6, 7}, 1), x.tame({7, 2, 5}, 2), x.tame({6}, 3)}); }},
    {"hopper", {float16, bfloat16}, [](In x) { return multiplied(x, 37, 200, 72, Ordering::hopper); }},
    {"ampere", {float16, bfloat16}, [](In x) { return multiplied(x, 37, 200, 72, Ordering::ampere); }},
    {"grouped_matmul", {bfloat16, float32}, [](In x) { return grouped(x, x.tame({150, 40}), x.tame({4, 40, 24}, 1)); }},
    {"grouped_gradient", {bfloat16, float32}, [](In x) { return grouped(x, transpose(x.tame({150, 16})), x.tame({150, 24}, 1)); }},
    {"attention", floats, [](In x) { return attended(x, 9, Ordering::tree); }},
    {"attention_decode", one, [](In x) { return attended(x, 1, Ordering::tree); }},
    {"attention_hopper", {bfloat16}, [](In x) { return attended(x, 3, Ordering::hopper); }},
    {"attention_ampere", {bfloat16}, [](In x) { return attended(x, 3, Ordering::ampere); }},
    {"attention_window", {float16, bfloat16, float32}, attended_in_a_window},
    {"attention_extras", {bfloat16, float32}, attended_with_extras},
    {"attention_paged", {bfloat16, float32}, attended_by_pages},
  }};
}

CaseGroup indexing_cases() {
  return {"indexing", {
    {"gather_rows", mixed, [](In x) { return x.tame({500, 64})[x.indices({1100}, 500)]; }},
    {"gather_elements", one, [](In x) { return x.tame({50, 61})[{x.indices({999}, 50), x.indices({999}, 61)}] * 3; }},
    {"mask", mixed, [](In x) { return x.tame({70'001})[x.indices({70'001}, 3) == 0]; }},
    {"nonzero", one, [](In x) { return nonzero(x.tame({9001}) > 0)[0]; }},
    {"scatter_set", mixed, [](In x) { return x.tame({300, 8}).at({x.indices({400}, 300)}).set(x.tame({400, 8}, 1)); }},
    {"scatter_few", mixed, [](In x) { return scattered(x, 7, 40, 20); }},
    {"scatter_sparse", one, [](In x) { return scattered(x, 9000, 24, 300); }},
    {"scatter_skewed", mixed, [](In x) { return scattered(x, 100, 36, 5000, true); }},
    {"short_sorts", floats, [](In x) { return argsort(x.rows(), {.descending = true}); }},
    {"network_sort", one, [](In x) { return sort(x.tame({3, 2000})); }},
    {"radix_sort", {int8, int64, bfloat16, float32, float64}, [](In x) { return sort(x.varied(0)); }},
    {"radix_argsort", {uint16, int64, float32}, [](In x) { return argsort(x.tame({2, 70'001})); }},
    {"topk", one, [](In x) { return topk(x.tame({2, 20'001}), 50).indices; }},
    {"bincount", {int64}, [](In x) { return bincount(x.indices({70'001}, 300, true)); }},
    {"searchsorted", one, [](In x) { return searchsorted(sort(x.tame({2000})), x.tame({777}, 1)); }},
    {"unique", {int16}, [](In x) { return unique_counts(x.tame({2000})).counts; }},
  }};
}

CaseGroup creation_cases() {
  return {"creation", {
    {"random_bits", {uint8, uint32, uint64}, [](In x) { return random::bits(random::split(key(x), 3), {1001}, {x.dtype}); }},
    {"random_integers", {int8, int64}, [](In x) { return random::integers(key(x), -7, 100, {3001}, {x.dtype}); }},
    {"random_uniform", floats, [](In x) { return random::uniform(key(x), {3001}, -1, 3, {x.dtype}); }},
    {"random_normal", floats, [](In x) { return random::normal(key(x), {70'001}, {x.dtype}); }},
    {"random_categorical", one, [](In x) { return random::categorical(random::split(key(x), 40), x.tame({40, 333})); }},
    {"arange", mixed, [](In x) { return arange(-9.5, 100, 0.37, {x.dtype, x.device}); }},
    {"linspace", floats, [](In x) { return linspace(-4, 4, 1001, true, {x.dtype, x.device}); }},
  }};
}
// clang-format on

}  // namespace isobit::conformance
