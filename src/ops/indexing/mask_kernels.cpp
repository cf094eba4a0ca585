#include "fusion/plan.h"
#include "ops/indexing/kernels.h"

namespace isobit::ops {
namespace {

constexpr int cpu_tile = 1 << 15;
/// A GPU thread's share of the mask is one access.
constexpr int per_thread = 16;
constexpr int gpu_tile = 256 * per_thread;

/// Visits the start of each part of the group's tile that its threads take at once. Most GPUs have just one.
void for_each_part(KernelBuilder& builder, const std::function<void(Value start)>& visit) {
  const Value start = builder.group() * gpu_tile;
  const int part = builder.threads() * per_thread;
  part == gpu_tile ? visit(start) : builder.for_range(start, start + gpu_tile, part, visit);
}

/// Calls `visit` with the address of a GPU thread's elements in a part of the mask. Only the last part needs a guard.
void with_own_run(KernelBuilder& builder, int mask, Value start, Value size,
                  const std::function<void(ir::Address)>& visit) {
  const Value first = start + convert(builder.thread() * per_thread, int64);
  builder.if_then(
      start + builder.threads() * per_thread <= size,
      [&] { visit({.memory = mask, .index = first, .hints = {.aligned = true}}); },
      [&] { visit({.memory = mask, .index = first, .guard = size - first}); });
}

Value count_true(Value flags) {
  Value count = convert(extract(flags, 0), int32);
  for (int lane = 1; lane < flags.lanes(); ++lane) count = count + convert(extract(flags, lane), int32);
  return count;
}

struct CountKept {
  int mask;
  int counts;
  Argument size;

  void build(KernelBuilder& builder) const { builder.is_gpu() ? build_for_gpu(builder) : build_for_cpu(builder); }

  void build_for_cpu(KernelBuilder& builder) const {
    constexpr int lanes = 32;
    const Value start = builder.group() * cpu_tile;
    const Value end = min(start + cpu_tile, builder.argument(size));
    const ir::Variable sums(builder.constant({uint16, lanes}, 0));
    builder.for_range(start, end, lanes, [&](Value at) {
      sums.set(sums.get() + convert(builder.load({mask, at, {}, end - at}, lanes), uint16));
    });
    builder.store({counts, builder.group()}, convert(count_true(sums.get()), int64));
  }

  void build_for_gpu(KernelBuilder& builder) const {
    const ir::Variable own(builder.integer(0, int32));
    for_each_part(builder, [&](Value start) {
      with_own_run(builder, mask, start, builder.argument(size),
                   [&](const ir::Address& flags) { own.set(own.get() + count_true(builder.load(flags, per_thread))); });
    });
    const Value total = builder.sum_over_threads(own.get()).total;
    builder.store({counts, builder.group(), {}, builder.thread() == 0}, convert(total, int64));
  }
};

struct MoveKept {
  DType dtype;
  int mask;
  int ends;
  /// It is -1 if the kernel keeps positions in place of elements.
  int elements;
  int kept;
  Argument size;

  void build(KernelBuilder& builder) const {
    const Value first = builder.load({ends, builder.group() - 1, {}, builder.group() > 0});
    if (!builder.is_gpu()) return move_on_cpu(builder, first, builder.load({ends, builder.group()}));
    const ir::Variable next(first);
    for_each_part(builder, [&](Value start) {
      next.set(move_part(builder, start, next.get()));
      if (builder.threads() * per_thread < gpu_tile) builder.barrier();
    });
  }

  /// The group's elements go to [first, end) of the result.
  /// Stores every element, and moves on past those that are kept: no branch depends on the mask.
  void move_on_cpu(KernelBuilder& builder, Value first, Value end) const {
    constexpr int unroll = 8;
    const ir::Variable from(builder.group() * cpu_tile);
    const ir::Variable to(first);
    for (const int steps : {unroll, 1}) {
      builder.while_loop([&] { return to.get() + steps <= end; },
                         [&] {
                           for (int step = 0; step < steps; ++step) {
                             const Value at = from.get() + step;
                             builder.store({kept, to.get()}, elements >= 0 ? builder.load({elements, at}) : at);
                             to.set(to.get() + convert(builder.load({mask, at}), int64));
                           }
                           from.set(from.get() + steps);
                         });
    }
  }

  /// Moves the kept elements of the part at `start` to the result, from `first` on. Returns where they end.
  /// Gathers the kept elements in shared memory, so that neighbouring threads store neighbouring ones.
  Value move_part(KernelBuilder& builder, Value start, Value first) const {
    // Wide elements would not fit, so their places in the tile stand in for them.
    const bool stages_places = itemsize(dtype) > 4;
    const int staging = builder.scratch(stages_places ? int32 : dtype, builder.threads() * per_thread);
    const ir::Variable flags(builder.constant({uint8, per_thread}, 0));
    const ir::Variable own(stages_places ? builder.lane_numbers({int32, per_thread}) + builder.thread() * per_thread
                                         : builder.constant({dtype, per_thread}, 0));
    with_own_run(builder, mask, start, builder.argument(size), [&](ir::Address run) {
      flags.set(builder.load(run, per_thread));
      run.memory = elements;
      if (!stages_places) own.set(builder.load(run, per_thread));
    });

    const KernelBuilder::Sums counts = builder.sum_over_threads(count_true(flags.get()));
    Value slot = counts.before;
    for (int lane = 0; lane < per_thread; ++lane) {
      const Value flag = convert(extract(flags.get(), lane), int32);
      builder.store({staging, slot, {}, flag != 0}, extract(own.get(), lane));
      slot = slot + flag;
    }
    builder.barrier();
    // Each warp's stores start on a line of memory.
    const Value lead = convert(first & 31, int32);
    builder.for_range(builder.thread() - lead, counts.total, builder.threads(), [&](Value at) {
      builder.if_then(at >= 0, [&] {
        Value element = builder.load({staging, at});
        if (stages_places) element = start + convert(element, int64);
        if (stages_places && elements >= 0) element = builder.load({elements, element});
        builder.store({kept, first + convert(at, int64)}, element);
      });
    });
    return first + convert(counts.total, int64);
  }
};

}  // namespace

int64_t mask_tiles(int64_t mask_size, const Target& target) {
  return ceil_div(mask_size, target.is_gpu() ? gpu_tile : cpu_tile);
}

void CountMask::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Tensor mask = fusion::packed(plan, operands[0]);
  const Tensor counts = plan.temporary(results[0].view.shape, int64);
  LaunchBuilder launch(plan, "mask_count", counts.size(), mask.size());
  launch.finish(CountKept{.mask = launch.read(mask), .counts = launch.write(counts), .size = launch.pass(mask.size())});
  fusion::plan_running_sums(plan, counts, results[0]);
}

void MoveMasked::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Tensor mask = fusion::packed(plan, operands[0]);
  const Tensor& ends = operands[1];
  const Tensor elements = operands.size() > 2 ? fusion::packed(plan, operands[2]) : Tensor();
  const Tensor stored = elements.exists() ? results[0].as_bits() : results[0];
  LaunchBuilder launch(plan, "mask_move", ends.size(), mask.size());
  launch.finish(MoveKept{.dtype = stored.dtype,
                         .mask = launch.read(mask),
                         .ends = launch.read(ends),
                         .elements = launch.read(elements.as_bits()),
                         .kept = launch.write(stored),
                         .size = launch.pass(mask.size())});
}

}  // namespace isobit::ops
