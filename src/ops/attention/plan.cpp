#include "fusion/schedule.h"
#include "ops/attention/kernel.h"

namespace isobit::ops {
namespace {

using block::matmul_run;

void block_for_cpu(AttentionForm& form, int64_t queries, int64_t value_size, const Target& target) {
  const int lanes = fusion::at_most(16, target.vector_bytes / itemsize(widened(form.order.dtype)));
  // Half the registers hold accumulators, and in a matrix unit's order each takes four.
  const int sums = (target.vector_bytes >= 64 ? 16 : 8) / (form.order.unit != nullptr ? 2 : 1);
  form.rows = queries == 1 ? 1 : queries <= lanes ? lanes : 2 * lanes;
  form.lanes = std::min(lanes, form.rows);
  form.kept_runs = 16;
  form.keys = std::min(sums * form.lanes / form.rows, 8);
  form.value_rows = std::min(form.rows, 4);
  form.value_lanes = std::min(lanes, form.value_size);
  form.value_vectors = std::max(fusion::at_most(sums / 4, (value_size & -value_size) / lanes), 1);
  form.key_step = form.value_step = 1;
}

void block_for_gpu(AttentionForm& form, int64_t queries, int64_t heads, int threads, const Target& target) {
  const int lanes = 16 / itemsize(widened(form.order.dtype));
  // Smaller groups are slower, but few large ones would leave multiprocessors idle.
  form.rows = queries == 1                                       ? 1
              : queries <= 4 || form.order.unit != nullptr       ? 4
              : heads * ceil_pow2(queries) <= target.to_fill(16) ? 8
                                                                 : 16;
  form.kept_runs = 1;
  for (form.lanes = std::min(lanes, form.rows); form.scratch_bytes(true) > plain_shared_bytes;
       form.lanes = std::min(lanes, form.rows))
    form.rows /= 2;
  if (form.rows == 1) form.kept_runs = 4;
  form.keys = form.order.unit != nullptr ? 1 : 2;
  form.key_step = std::min(form.head_size, form.rows > 4 ? 8 : 64);
  const int64_t per_thread = ceil_div(int64_t{form.rows} * form.value_size, threads);
  form.value_lanes = fusion::at_most(std::min(lanes, form.value_size), per_thread);
  form.value_rows = fusion::at_most(std::min(form.rows, 4), per_thread / form.value_lanes);
  form.value_vectors = 1;
  form.value_step = form.value_rows * form.value_lanes > 4 ? 16 : 64;
}

AttentionForm choose_form(block::MatmulOrder order, std::span<const Tensor> operands, const Target& target,
                          int threads) {
  const layout::View& q = operands[0].view;
  const layout::View& k = operands[1].view;
  const layout::View& v = operands[2].view;
  constexpr int few_levels = 4;
  AttentionForm form{};
  form.order = order;
  form.head_size = static_cast<int>(ceil_pow2(q.shape[3]));
  form.value_size = static_cast<int>(ceil_pow2(v.shape[3]));
  form.levels = static_cast<int>(round_up(std::max(floor_log2(ceil_pow2(k.shape[2]) / matmul_run), 1), few_levels));
  const bool is_gpu = target.is_gpu();
  is_gpu ? block_for_gpu(form, q.shape[2], q.shape[0] * q.shape[1], threads, target)
         : block_for_cpu(form, q.shape[2], v.shape[3], target);

  const int unit = is_gpu ? 16 / itemsize(form.order.dtype) : form.value_lanes;
  const auto is_even = [&](const layout::View& view) {
    return view.offset % unit == 0 && view.shape[3] % unit == 0 &&
           std::ranges::all_of(std::span(view.strides).first(3), [&](int64_t stride) { return stride % unit == 0; });
  };
  form.is_even = is_even(v) && (!is_gpu || is_even(k));
  return form;
}

}  // namespace

void Attention::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Tensor& q = operands[0];
  const Tensor& k = operands[1];
  const Tensor& v = operands[2];
  const int threads = std::min(plan.target.max_group_size, 128);
  const AttentionForm form = choose_form({q.dtype, order}, operands, plan.target, threads);
  const Shape& shape = q.view.shape;
  const int64_t matrices = shape[0] * shape[1];
  LaunchBuilder launch(plan, "attention", matrices * ceil_div(shape[2], form.rows),
                       std::max({q.size(), k.size(), v.size()}));
  launch.group_size = threads;
  launch.work *= static_cast<double>(round_up(shape[2], form.rows));
  const auto heads = [&](const Tensor& x) {
    return AttentionKernel::Heads{.memory = launch.read(x),
                                  .offset = launch.pass(x.view.offset),
                                  .sequence_stride = launch.pass(x.view.strides[0]),
                                  .head_stride = launch.pass(x.view.strides[1]),
                                  .position_stride = launch.pass(x.view.strides[2])};
  };
  const auto bound = [&](const Bound& given) -> AttentionKernel::Bound {
    if (given.operand < 0) return {.offset = launch.pass(given.number)};
    const Tensor& x = operands[given.operand];
    return {.memory = launch.read(x), .offset = launch.pass(x.view.offset), .stride = launch.pass(x.view.strides[0])};
  };
  launch.finish(AttentionKernel{.form = form,
                                .sizes = {.heads = launch.pass(shape[1]),
                                          .heads_per_key = launch.pass(shape[1] / k.view.shape[1]),
                                          .matrices = launch.pass(matrices),
                                          .queries = launch.pass(shape[2]),
                                          .keys = launch.pass(k.view.shape[2]),
                                          .head_size = launch.pass(shape[3]),
                                          .value_size = launch.pass(v.view.shape[3])},
                                .scale = launch.pass(encode_float(scale, widened(q.dtype))),
                                .q = heads(q),
                                .k = heads(k),
                                .v = heads(v),
                                .key_start = bound(key_start),
                                .key_stop = bound(key_stop),
                                .query_start = bound(query_start),
                                .out = launch.write(results[0])});
}

}  // namespace isobit::ops
