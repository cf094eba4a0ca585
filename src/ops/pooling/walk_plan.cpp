#include <algorithm>

#include "ops/pooling/walk.h"

namespace isobit::ops::pooling {
namespace {

using Lanes = WalkSchedule::Lanes;

bool all_tensors(const WalkJob& job, const auto& holds) {
  return std::ranges::all_of(job.sources, holds) && std::ranges::all_of(job.results, holds);
}

/// Makes one axis of the samples and the channels where it can, so that few channels still fill a vector.
void join_planes(WalkJob& job) {
  const bool can_join = all_tensors(job, [](const Tensor& x) {
    return x.view.shape[0] == 1 || x.view.shape[1] == 1 || x.view.strides[0] == x.view.shape[1] * x.view.strides[1];
  });
  if (!can_join) return;
  for (std::vector<Tensor>* tensors : {&job.sources, &job.results}) {
    for (Tensor& x : *tensors) {
      if (x.view.shape[1] == 1) x.view.strides[1] = x.view.strides[0];
      x.view.shape[1] *= x.view.shape[0];
      x.view.shape[0] = 1;
    }
  }
}

bool has_few_taps(const WalkJob& job) {
  constexpr int64_t most_taps = 27;
  constexpr int64_t most_results = 16;
  int64_t taps = 1;
  int64_t results = 1;
  for (const Window& window : job.windows) {
    if (window.is_adaptive() || window.size > most_taps) return false;
    results *= cell_width(window, job.is_backward);
    if (results > most_results) return false;
    taps *= length(tap_offsets(window, job.is_backward));
  }
  return taps <= most_taps;
}

DType walk_index_dtype(const WalkJob& job) {
  // This leaves room for pairs, and for the lanes and the taps that lie outside.
  constexpr int64_t limit = int64_t{1} << 29;
  bool fits = all_tensors(job, [&](const Tensor& x) { return std::max(x.view.last_position(), x.size()) < limit; });
  for (int axis = 0; fits && axis < length(job.windows); ++axis) {
    const Window& window = job.windows[axis];
    const int64_t reach = window.is_adaptive()
                              ? job.sources[0].view.shape[2 + axis] * job.results[0].view.shape[2 + axis]
                              : window.extent() + window.padding + 64 * window.stride;
    fits = reach < limit;
  }
  return fits ? int32 : int64;
}

bool has_plain_rows(const WalkJob& job, int lanes) {
  const int64_t cells = ceil_div(job.results[0].view.shape.back(), cell_width(job.windows.back(), job.is_backward));
  return 2 * cells > lanes && all_tensors(job, [](const Tensor& x) {
           return x.view.strides.back() == 1 && std::ranges::min(x.view.strides) >= 0;
         });
}

WalkSchedule choose_walk_schedule(const WalkJob& job, const Target& target) {
  const layout::View& result = job.results[0].view;
  const int64_t channels = result.shape[1];
  const bool is_inner = result.strides[1] == 1 && channels > 1;
  WalkSchedule schedule{.along = is_inner ? Lanes::inner_channels : Lanes::outer_channels,
                        .is_unrolled = job.may_unroll && has_few_taps(job),
                        .index_dtype = walk_index_dtype(job)};
  const int size = itemsize(job.sources[0].dtype);
  if (target.is_gpu()) {
    // Neighbouring threads take neighbouring elements in either order, and a thread's lanes share its indices.
    schedule.lanes = static_cast<int>(std::min<int64_t>(channels & -channels, is_inner ? 16 / std::max(size, 2) : 4));
    return schedule;
  }
  const int lanes = target.vector_bytes / std::max(size, 4);
  if (!is_inner && schedule.is_unrolled && has_plain_rows(job, lanes)) {
    schedule.along = Lanes::columns;
    schedule.lanes = lanes;
    return schedule;
  }
  const bool takes_two_registers = is_inner && channels % (2 * lanes) == 0;
  schedule.lanes = takes_two_registers ? 2 * lanes : channels >= lanes ? lanes : static_cast<int>(channels & -channels);
  schedule.is_ragged = channels % schedule.lanes != 0;
  return schedule;
}

WalkPort walk_port(LaunchBuilder& launch, const Target& target, const WalkSchedule& schedule, const Tensor& x,
                   bool writes, bool holds_positions) {
  const layout::View& view = x.view;
  const bool is_paired = holds_positions && !target.is_gpu() && schedule.index_dtype == int32;
  const bool is_contiguous = schedule.along == Lanes::columns || view.strides[1] == 1;
  bool is_aligned = target.is_gpu() && is_contiguous && view.offset % schedule.lanes == 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (axis != 1 && view.shape[axis] > 1 && view.strides[axis] % schedule.lanes != 0) is_aligned = false;
  }
  return {.memory = launch.use(x.slot, is_paired ? int32 : x.dtype, writes, x.size() * (is_paired ? 2 : 1)),
          .dtype = holds_positions ? schedule.index_dtype : x.dtype,
          .offset = launch.pass(view.offset),
          .last_position = launch.pass(view.last_position()),
          .strides = launch.pass_each(view.strides),
          .is_contiguous = is_contiguous,
          .is_aligned = is_aligned,
          .is_paired = is_paired};
}

/// The sizes of the loops, from the outermost.
Shape walk_steps(const WalkJob& job, const WalkSchedule& schedule) {
  Shape steps = job.results[0].view.shape;
  for (int axis = 0; schedule.is_unrolled && axis < length(job.windows); ++axis)
    steps[2 + axis] = ceil_div(steps[2 + axis], cell_width(job.windows[axis], job.is_backward));
  int64_t& in_vectors = schedule.along == Lanes::columns ? steps.back() : steps[1];
  in_vectors = ceil_div(in_vectors, schedule.lanes);
  return layout::permuted(steps, memory_order(length(steps), schedule.along == Lanes::inner_channels));
}

}  // namespace

Shape tap_offsets(const Window& window, bool is_backward) {
  Shape offsets;
  for (int64_t place = 0; place < window.size; ++place) {
    const int64_t offset = place * window.dilation - window.padding;
    // The one element of the cell that some window has at this place.
    const int64_t element = (offset % window.stride + window.stride) % window.stride;
    offsets.push_back(is_backward ? (element - offset) / window.stride : offset);
  }
  std::ranges::sort(offsets);
  offsets.resize(std::ranges::unique(offsets).begin() - offsets.begin());
  return offsets;
}

Walk plan_walk(LaunchBuilder& launch, const Target& target, WalkJob job) {
  join_planes(job);
  Walk walk{choose_walk_schedule(job, target), job.windows, job.is_backward};
  for (const Tensor& x : job.sources)
    walk.sources.push_back(walk_port(launch, target, walk.schedule, x, false, !walk.sources.empty()));
  for (const Tensor& x : job.results)
    walk.results.push_back(walk_port(launch, target, walk.schedule, x, true, !walk.results.empty()));

  const Shape steps = walk_steps(job, walk.schedule);
  const int64_t count = layout::element_count(steps);
  const int64_t elements = job.sources[0].size() + job.results[0].size();
  constexpr int64_t elements_per_group = 32768;
  const auto chunk = static_cast<int>(ceil_div(elements_per_group, ceil_div(elements, count)));
  launch.groups = groups_for(count, chunk, target);
  launch.work = 32 * static_cast<double>(elements);
  walk.channels = launch.pass(job.results[0].view.shape[1]);
  walk.steps_per_group = launch.pass(chunk);
  walk.steps = launch.pass_each(steps);
  walk.source_sizes = launch.pass_each(spatial_sizes(job.sources[0].view.shape));
  walk.result_sizes = launch.pass_each(spatial_sizes(job.results[0].view.shape));
  return walk;
}

}  // namespace isobit::ops::pooling
