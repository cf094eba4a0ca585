#include "ops/attention/work.h"

namespace isobit::ops::attention {
namespace {

bool is_even(const Tensor* x) {
  const auto is_whole = [&](int64_t count) { return count * itemsize(x->dtype) % 16 == 0; };
  return !x->exists() || (is_whole(x->view.offset) && is_whole(x->view.shape[3]) &&
                          std::ranges::all_of(std::span(x->view.strides).first(3), is_whole));
}

/// Whether any bound differs between two rows of a matrix.
bool spans_vary(const Work& work) {
  bool found = false;
  work.spans.converted([&](const Bound& bound) {
    for (int axis = work.direction == Direction::to_keys ? 2 : 1; bound.operand >= 0 && axis < 3; ++axis) {
      const layout::View& view = work.given[bound.operand].view;
      found |= view.shape[axis] > 1 && view.strides[axis] != 0;
    }
    return found;
  });
  return found;
}

int64_t most_runs(const Work& work) {
  const Spans<Bound>& spans = work.spans;
  const int64_t longest = work.geometry.is_by_keys ? work.columns : work.settings.most_keys;
  const int64_t reach =
      work.geometry.spans_vary ? longest : std::min(longest, spans.before.number + spans.after.number + work.rows);
  const bool starts_a_run = reach == longest && spans.evicted.operand < 0 && spans.evicted.number == 0;
  return ceil_div(reach, run_length(work.order)) + (starts_a_run ? 0 : 1);
}

/// The rows of a portable tile, if memory allows.
int most_rows(const Work& work) {
  return work.rows == 1 ? 1 : static_cast<int>(std::clamp<int64_t>(ceil_pow2(work.rows), 4, 64));
}

PortableForm cpu_form(const Work& work) {
  const int lanes = std::min(16, work.target.vector_bytes / itemsize(widened(work.order.dtype)));
  // Half the registers hold sums, and in a matrix unit's order each takes four.
  const int sums = (work.target.vector_bytes >= 64 ? 16 : 8) / (work.order.unit != nullptr ? 2 : 1);
  const int rows = most_rows(work) == 8 ? 16 : most_rows(work);
  const int vectors = std::clamp(rows / lanes, 1, 2);
  return {.rows = rows,
          .threads = 1,
          .lanes = std::min(lanes, rows),
          .first = {.columns = std::min(sums / vectors, 8), .vectors = vectors, .lanes = std::min(lanes, rows)},
          .second = {.rows = std::min(rows, 4), .elements = std::min(sums, 8 * rows) * lanes},
          .slab = block::matmul_run,
          .kept_blocks = work.is_forward() && work.order.unit == nullptr ? 64 : 1};
}

/// What a kernel of this form needs at most.
int shared_bytes(const Work& work, const PortableForm& form) {
  constexpr int numbers_of_a_row = 40;
  const auto [size, value_size] = work.geometry.sizes;
  const int elements =
      form.rows * (form.padded(size) + (work.is_forward() ? 0 : form.padded(value_size)) + numbers_of_a_row) +
      (work.is_forward() ? 1 : 2) * block_columns * form.pitch(true);
  return elements * itemsize(widened(work.order.dtype)) +
         block_columns * (form.slab * itemsize(work.order.dtype) + 16) + ir::Memory::dynamic_alignment;
}

PortableForm gpu_form(const Work& work, int rows) {
  const int lanes = 16 / itemsize(widened(work.order.dtype));
  const int most_sums = work.order.unit != nullptr ? 4 : 8 * lanes;
  const bool is_roomy = work.target.shared_bytes > plain_shared_bytes;
  // With few rows, a thread waits for shared memory unless it has several columns. That makes groups small, and so
  // there must be many to hide their loads.
  const bool is_lean = rows <= 8 && work.matrices * ceil_pow2(work.runs) >= work.busy(8);
  const int threads = std::min(work.target.max_group_size, is_lean ? 32 : 128);
  const int widest = static_cast<int>(ceil_pow2(std::max({work.geometry.sizes[0], work.geometry.sizes[1], 16})));
  const int slab = std::min(widest, (is_roomy && !is_lean ? 256 : 128) / itemsize(work.order.dtype));
  const int scores = std::clamp(block_columns * rows / threads, 1, most_sums);
  const int elements = std::clamp(slab * rows / threads, 1, most_sums);
  const int own_lanes = std::min({lanes, rows, scores});
  const int vectors = std::clamp(scores / own_lanes / 4, 1, 2);
  PortableForm form{.rows = rows,
                    .threads = threads,
                    .lanes = std::clamp(8 * rows / threads, 1, own_lanes),
                    .first = {.columns = scores / (own_lanes * vectors), .vectors = vectors, .lanes = own_lanes},
                    .second = {.rows = std::min({rows, elements, std::max(elements / lanes, 4)}), .elements = elements},
                    .slab = slab,
                    .resident_groups = is_lean ? 16 : 0};
  form.is_dynamic = is_roomy && shared_bytes(work, form) > plain_shared_bytes;
  return form;
}

int shared_bytes(const Work& work, const TensorForm& form) {
  const auto [size, value_size] = work.geometry.sizes;
  const auto panels = [](int of) { return static_cast<int>(round_up(of, mma::Panel::side)); };
  const int of_rows = (form.has_few_rows ? TensorForm::few_rows : form.rows) *
                      (panels(size) + (work.is_forward() ? 0 : panels(value_size)));
  const int of_columns = form.stages * block_columns * (TensorForm::width_of(size) + TensorForm::width_of(value_size));
  // These are the static memory, a panel of ones or the queries' numbers, and their seeds.
  const int small_memories = work.settings.dropout > 0 && work.geometry.is_by_keys ? 3 : 2;
  return (of_rows + of_columns) * itemsize(work.order.dtype) + small_memories * ir::Memory::dynamic_alignment;
}

/// How many groups should share a multiprocessor. They take turns at its tensor cores, but leave each other fewer
/// registers.
int resident_groups(const Work& work, const TensorForm& form, int widest, bool is_elaborate) {
  if (widest > 64) return widest > 128 ? 1 : 2;
  if (!form.instruction->is_async()) return form.rows > 64 ? 2 : 3;
  return work.geometry.is_by_keys ? 3 : work.is_forward() && !is_elaborate && !form.has_few_rows ? 5 : 4;
}

}  // namespace

Work::Work(const Target& of_target, Direction of_direction, const Settings& of_settings, const Operands<int>& numbers,
           const Spans<Bound>& of_spans, Tensors of_given)
    : target(of_target),
      direction(of_direction),
      settings(of_settings),
      operands(numbers.converted([&](int number) { return number < 0 ? Tensor() : of_given[number]; })),
      spans(of_spans),
      given(of_given),
      order{operands.q.dtype, settings.order} {
  const Shape& q = operands.q.view.shape;
  const Shape& v = operands.v.view.shape;
  const bool is_paged = operands.block_table.exists();
  const bool by_keys = direction == Direction::to_keys;
  const int64_t keys = is_paged ? operands.block_table.view.shape[1] * v[2] : v[2];
  if (by_keys && operands.mask.exists()) std::swap(operands.mask.view.strides[2], operands.mask.view.strides[3]);
  geometry = {
      .is_by_keys = by_keys,
      .heads_per_key = static_cast<int>(q[1] / v[1]),
      .sizes = {static_cast<int>(q[3]), static_cast<int>(v[3])},
      .page_size = is_paged ? static_cast<int>(v[2]) : 0,
      .is_even = target.is_gpu() &&
                 std::ranges::all_of(std::array{&operands.q, &operands.k, &operands.v, &operands.gradient}, is_even),
      .spans_vary = spans_vary(*this),
      .is_split = false,
      .is_mask_along_rows = operands.mask.exists() && operands.mask.view.strides[3] == 1};
  heads = by_keys ? q[1] : v[1];
  matrices = q[0] * heads;
  rows = by_keys ? keys : q[2] * geometry.heads_per_key;
  columns = by_keys ? q[2] : keys;
  runs = most_runs(*this);
}

int64_t Work::busy(int groups_on_a_multiprocessor) const {
  constexpr int for_a_cpu = 32;
  return target.is_gpu() ? target.to_fill(groups_on_a_multiprocessor) : for_a_cpu;
}

// Few rows would leave the device idle, or make it wait for each load, unless each run gets a group of its own.
bool Work::wants_split(int tile_rows) const {
  constexpr int few_rows = 64;
  return is_forward() && rows <= few_rows && settings.most_keys > int64_t{2} * block::matmul_run && runs > 1 &&
         tile_class(tile_rows) < busy(16);
}

int Work::tree_levels() const {
  constexpr int few_levels = 4;
  const int64_t most = ceil_pow2(settings.most_keys) / block::matmul_run + 1;
  return order.unit != nullptr ? 0 : static_cast<int>(round_up(floor_log2(ceil_pow2(most)) + 1, few_levels));
}

PortableForm portable_form(const Work& work) {
  if (!work.target.is_gpu()) return cpu_form(work);
  // That leaves room for two groups on a large card, and for the alignment of each memory on a small one.
  const int room = std::max(std::min(work.target.shared_bytes * 7 / 8, 110 << 10), plain_shared_bytes);
  int rows = most_rows(work);
  // Small groups are slower, but few large ones would leave multiprocessors idle.
  while (rows > 16 && (work.order.unit != nullptr || work.tile_class(rows) < work.busy(2))) rows /= 2;
  while (rows > 1 && shared_bytes(work, gpu_form(work, rows)) > room) rows /= 2;
  return gpu_form(work, rows);
}

std::optional<TensorForm> tensor_form(const Work& work) {
  const int widest = TensorForm::width_of(std::ranges::max(work.geometry.sizes));
  if (work.order.unit == nullptr || widest > TensorForm::most_size) return std::nullopt;
  // The two products need instructions of one kind.
  const auto first_for = [&](mma::Set set, mma::Left left) {
    const std::vector<const mma::Instruction*> found = mma::matching(set, work.order.unit, work.order.dtype, left);
    return found.empty() ? nullptr : found[0];
  };
  const mma::Set in_background = work.target.instructions & mma::named("wgmma");
  const bool is_async = first_for(in_background, mma::Left::shared) != nullptr &&
                        first_for(in_background, mma::Left::registers) != nullptr;
  const mma::Set set = is_async ? in_background : work.target.instructions & ~in_background;
  const mma::Instruction* instruction = first_for(set, mma::Left::registers);
  if (instruction == nullptr) return std::nullopt;

  // A bias and soft-capping need more registers.
  const bool is_elaborate =
      work.settings.softcap > 0 || (work.operands.mask.exists() && work.operands.mask.dtype != bool_);
  // The forward pass does the least with each block that it loads, so its groups share those among more rows.
  const bool is_tall =
      work.is_forward() && work.rows > 64 && (widest > 64 || !is_async) && (!is_elaborate || widest > 128);
  const bool has_few_rows = work.is_forward() && work.rows <= TensorForm::few_rows;
  TensorForm form{.instruction = instruction,
                  .instructions = set,
                  .rows = is_tall ? 128 : 64,
                  .stages = has_few_rows && widest <= 128 ? 3 : 2,
                  .holds_rows = has_few_rows || (work.direction == Direction::to_queries && widest == 128 && is_async &&
                                                 !work.operands.mask.exists() && !is_elaborate),
                  .has_few_rows = has_few_rows};
  while (shared_bytes(work, form) > work.target.shared_bytes) {
    if (form.rows > 64 || form.stages == 1) {
      form.rows /= 2;
    } else {
      --form.stages;
    }
  }
  // A warp that loads its own fragments takes twice as many rows, if its registers allow.
  form.threads =
      (!is_async && widest <= 128 ? std::min(form.rows, 64) : form.rows) / instruction->shape.m * instruction->threads;
  form.resident_groups = resident_groups(work, form, widest, is_elaborate);
  return form.threads <= work.target.max_group_size ? std::optional(form) : std::nullopt;
}

}  // namespace isobit::ops::attention
