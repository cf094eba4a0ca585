#include "fusion/schedule.h"
#include "ops/attention/kernel.h"
#include "ops/attention/plan.h"

namespace isobit::fusion {
namespace {

using block::product_run;

void block_for_cpu(AttentionForm& form, const Attention& attention, const Target& target) {
  const int64_t queries = attention.operands[0].shape[2];
  const int64_t value_size = attention.operands[2].shape[3];
  const int lanes = at_most(16, target.vector_bytes / itemsize(widened(form.dtype)));
  // Half the registers hold sums, and a sum in the `hopper` order takes four.
  const int sums = (target.vector_bytes >= 64 ? 16 : 8) / (form.is_hopper ? 2 : 1);
  form.rows = queries == 1 ? 1 : queries <= lanes ? lanes : 2 * lanes;
  form.lanes = std::min(lanes, form.rows);
  form.kept_runs = 16;
  form.keys = std::min(sums * form.lanes / form.rows, 8);
  form.value_rows = std::min(form.rows, 4);
  form.value_lanes = std::min(lanes, form.value_size);
  form.value_vectors = std::max(at_most(sums / 4, (value_size & -value_size) / lanes), 1);
  form.key_step = form.value_step = 1;
}

void block_for_gpu(AttentionForm& form, const Attention& attention, const Target& target) {
  const int64_t queries = attention.operands[0].shape[2];
  const int lanes = 16 / itemsize(widened(form.dtype));
  const int64_t heads = attention.operands[0].shape[0] * attention.operands[0].shape[1];
  // Smaller groups are slower, but few large ones would leave multiprocessors idle.
  form.rows = queries == 1 ? 1 : queries <= 4 || form.is_hopper ? 4 : heads * ceil_pow2(queries) <= 2048 ? 8 : 16;
  form.kept_runs = 1;
  for (form.lanes = std::min(lanes, form.rows); form.scratch_bytes(true) > plain_shared_bytes;
       form.lanes = std::min(lanes, form.rows))
    form.rows /= 2;
  if (form.rows == 1) form.kept_runs = 4;
  form.keys = form.is_hopper ? 1 : 2;
  form.key_step = std::min(form.head_size, form.rows > 4 ? 8 : 64);
  const int64_t per_thread = ceil_div(int64_t{form.rows} * form.value_size, job_threads(target));
  form.value_lanes = at_most(std::min(lanes, form.value_size), per_thread);
  form.value_rows = at_most(std::min(form.rows, 4), per_thread / form.value_lanes);
  form.value_vectors = 1;
  form.value_step = form.value_rows * form.value_lanes > 4 ? 16 : 64;
}

AttentionForm choose_form(const Attention& attention, const Target& target) {
  const auto& [q, k, v] = attention.operands;
  constexpr int few_levels = 4;
  AttentionForm form{};
  form.dtype = attention.dtype;
  form.is_hopper = attention.is_hopper;
  form.head_size = static_cast<int>(ceil_pow2(q.shape[3]));
  form.value_size = static_cast<int>(ceil_pow2(v.shape[3]));
  form.levels = static_cast<int>(round_up(std::max(floor_log2(ceil_pow2(k.shape[2]) / product_run), 1), few_levels));
  for (int i = 0; i < length(attention.bounds); ++i) form.bound_arrays |= attention.bounds[i].view ? 1 << i : 0;
  const bool is_gpu = target.family == Target::Family::gpu;
  is_gpu ? block_for_gpu(form, attention, target) : block_for_cpu(form, attention, target);

  const int unit = is_gpu ? 16 / itemsize(form.dtype) : form.value_lanes;
  const auto is_even = [&](const layout::View& view) {
    return view.offset % unit == 0 && view.shape[3] % unit == 0 &&
           std::ranges::all_of(std::span(view.strides).first(3), [&](int64_t stride) { return stride % unit == 0; });
  };
  form.is_even = is_even(v) && (!is_gpu || is_even(k));
  return form;
}

}  // namespace

Job attend(const Attention& attention, const Target& target) {
  Target narrow = target;
  narrow.max_group_size = std::min(target.max_group_size, 128);
  const AttentionForm form = choose_form(attention, narrow);
  const auto& [q, k, v] = attention.operands;
  const int64_t matrices = q.shape[0] * q.shape[1];
  const auto scale = static_cast<int64_t>(encode_float(attention.scale, widened(attention.dtype)));
  JobSize size{matrices * ceil_div(q.shape[2], form.rows),
               std::max({q.size(), k.size(), v.size()}),
               {q.shape[1], q.shape[1] / k.shape[1], q.shape[2], k.shape[2], q.shape[3], v.shape[3], scale, matrices}};
  for (const layout::View& view : attention.operands)
    size.words.insert(size.words.end(), {view.offset, view.strides[0], view.strides[1], view.strides[2]});
  for (const Attention::Bound& bound : attention.bounds) {
    size.words.push_back(bound.view ? bound.view->offset : bound.number);
    if (bound.view) size.words.push_back(bound.view->strides[0]);
  }
  Job job = make_job("attention", narrow, size, build_attention, form);
  job.work *= static_cast<double>(round_up(q.shape[2], form.rows));
  return job;
}

}  // namespace isobit::fusion
