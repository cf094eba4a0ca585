#include "ops/indexing/mask_kernels.h"

namespace isobit::fusion {
namespace {

constexpr int cpu_tile = 1 << 15;
/// A GPU thread's share of the mask is one access.
constexpr int per_thread = 16;

int tile_size(const Target& target) {
  return target.family == Target::Family::gpu ? per_thread * job_threads(target) : cpu_tile;
}

JobSize size_of(int64_t size, const Target& target) { return {mask_tiles(size, target), size, {size}}; }

/// Calls `visit` with the address of a GPU thread's elements in a memory. Only the last group needs a guard.
void with_own_run(JobBody& body, Value size, const std::function<void(ir::Address)>& visit) {
  const Value start = body.group() * tile_size(body.target);
  const Value first = start + convert(body.thread() * per_thread, int64);
  body.builder.if_then(
      start + tile_size(body.target) <= size, [&] { visit({.memory = 0, .index = first, .hints = {.aligned = true}}); },
      [&] { visit({.memory = 0, .index = first, .guard = size - first}); });
}

Value count_true(Value flags) {
  Value count = convert(extract(flags, 0), int32);
  for (int lane = 1; lane < flags.lanes(); ++lane) count = count + convert(extract(flags, lane), int32);
  return count;
}

void build_gpu_count(JobBody& body) {
  ir::Builder& builder = body.builder;
  body.buffer(bool_);
  const int counts = body.buffer(int64);
  const ir::Variable own(body.constant(0, int32));
  with_own_run(body, body.word(),
               [&](const ir::Address& flags) { own.set(count_true(builder.load(flags, per_thread))); });
  const Value total = body.sum_over_threads(own.get()).total;
  builder.store({counts, body.group(), {}, body.thread() == 0}, convert(total, int64));
}

void build_cpu_count(JobBody& body) {
  constexpr int lanes = 32;
  ir::Builder& builder = body.builder;
  const int mask = body.buffer(bool_);
  const int counts = body.buffer(int64);
  const Value start = body.group() * cpu_tile;
  const Value end = min(start + cpu_tile, body.word());
  const ir::Variable sums(builder.constant({uint16, lanes}, 0));
  builder.for_range(start, end, lanes, [&](Value at) {
    sums.set(sums.get() + convert(builder.load({mask, at, {}, end - at}, lanes), uint16));
  });
  builder.store({counts, body.group()}, convert(count_true(sums.get()), int64));
}

/// The buffers of a move, and the group's part of the result.
struct Move {
  Move(JobBody& body, DType dtype, bool has_elements)
      : mask(body.buffer(bool_)),
        sums(body.buffer(int64)),
        elements(has_elements ? body.buffer(dtype) : -1),
        kept(body.buffer(dtype)),
        size(body.word()),
        first(body.builder.load({sums, body.group() - 1, {}, body.group() > 0})),
        end(body.builder.load({sums, body.group()})) {}

  int mask;
  int sums;
  int elements;
  int kept;
  Value size;
  Value first;
  Value end;
};

/// Gathers the kept elements in shared memory, so that neighbouring threads store neighbouring ones.
void build_gpu_move(JobBody& body, DType dtype, bool has_elements) {
  ir::Builder& builder = body.builder;
  const Move move(body, dtype, has_elements);
  const Value start = body.group() * tile_size(body.target);
  // Wide elements would not fit, so their places in the tile stand in for them.
  const bool stages_places = itemsize(dtype) > 4;
  const int staging = body.scratch(stages_places ? int32 : dtype, tile_size(body.target));
  const ir::Variable flags(builder.constant({uint8, per_thread}, 0));
  const ir::Variable own(stages_places ? builder.lane_numbers({int32, per_thread}) + body.thread() * per_thread
                                       : builder.constant({dtype, per_thread}, 0));
  with_own_run(body, move.size, [&](ir::Address run) {
    flags.set(builder.load(run, per_thread));
    run.memory = move.elements;
    if (!stages_places) own.set(builder.load(run, per_thread));
  });

  Value slot = body.sum_over_threads(count_true(flags.get())).before;
  for (int lane = 0; lane < per_thread; ++lane) {
    const Value flag = convert(extract(flags.get(), lane), int32);
    builder.store({staging, slot, {}, flag != 0}, extract(own.get(), lane));
    slot = slot + flag;
  }
  builder.barrier();
  // Each warp's stores start on a line of memory.
  const Value lead = convert(move.first & 31, int32);
  builder.for_range(body.thread() - lead, convert(move.end - move.first, int32), body.threads(), [&](Value at) {
    builder.if_then(at >= 0, [&] {
      Value element = builder.load({staging, at});
      if (stages_places) element = start + convert(element, int64);
      if (stages_places && has_elements) element = builder.load({move.elements, element});
      builder.store({move.kept, move.first + convert(at, int64)}, element);
    });
  });
}

/// Stores every element, and moves on past those that are kept: no branch depends on the mask.
void build_cpu_move(JobBody& body, DType dtype, bool has_elements) {
  constexpr int unroll = 8;
  ir::Builder& builder = body.builder;
  const Move move(body, dtype, has_elements);
  const ir::Variable from(body.group() * cpu_tile);
  const ir::Variable to(move.first);
  for (const int steps : {unroll, 1}) {
    builder.while_loop([&] { return to.get() + steps <= move.end; },
                       [&] {
                         for (int step = 0; step < steps; ++step) {
                           const Value at = from.get() + step;
                           builder.store({move.kept, to.get()}, has_elements ? builder.load({move.elements, at}) : at);
                           to.set(to.get() + convert(builder.load({move.mask, at}), int64));
                         }
                         from.set(from.get() + steps);
                       });
  }
}

}  // namespace

int64_t mask_tiles(int64_t size, const Target& target) { return ceil_div(size, tile_size(target)); }

Job count_kept(int64_t size, const Target& target) {
  return make_job("mask_count", target, size_of(size, target),
                  target.family == Target::Family::gpu ? build_gpu_count : build_cpu_count);
}

Job move_kept(std::optional<DType> elements, int64_t size, const Target& target) {
  return make_job("mask_move", target, size_of(size, target),
                  target.family == Target::Family::gpu ? build_gpu_move : build_cpu_move,
                  elements ? bits_dtype(*elements) : int64, elements.has_value());
}

}  // namespace isobit::fusion
