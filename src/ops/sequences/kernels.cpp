#include "ops/sequences/kernels.h"

#include <cmath>

#include "fusion/plan.h"
#include "math/number.h"
#include "math/real/functions.h"

namespace isobit::ops {
namespace {

constexpr int bag_pieces_per_group = 64;

/// A thread takes some neighbouring columns of one bag, and goes through the bag's rows.
struct BagKernel {
  struct Table {
    int memory;
    Argument offset;
    ir::ArgumentList strides;
    Argument width;
  };

  nn::BagMode mode;
  DType dtype;
  int lanes;
  bool is_ragged;
  Table table;
  int rows;
  int ends;
  int factors;
  int result;
  int chosen;
  Argument items;

  void build(KernelBuilder& builder) const {
    const Value width = builder.argument(table.width);
    builder.for_each_item(builder.argument(items), bag_pieces_per_group, [&](Value item) {
      const auto place = block::divide(item, block::divide_up(width, lanes));
      reduce(builder, place.first, place.second * lanes, width);
    });
  }

  void reduce(KernelBuilder& builder, Value bag, Value column, Value width) const {
    const std::vector<Value> strides = builder.arguments(table.strides);
    const Value guard = is_ragged ? width - column : Value();
    const Value first = builder.argument(table.offset) + column * strides[1];
    const ir::Variable total(builder.constant({widened(dtype), lanes}, 0));
    const ir::Variable best_row(builder.constant({int64, chosen >= 0 ? lanes : 1}, -1));
    const ir::Variable count(builder.integer(0));
    const auto take_in = [&](Value position, Value row) {
      Value x = math::cast(builder.load({table.memory, first + row * strides[0], {}, guard}, lanes), widened(dtype));
      if (factors >= 0) x = x * builder.load({factors, position});
      const Value held = total.get();
      if (mode == nn::BagMode::max) {
        const Value wins = (x > held) | (is_nan(x) & !is_nan(held)) | (count.get() == 0);
        total.set(select(wins, x, held));
        best_row.set(select(wins, row, best_row.get()));
      } else {
        total.set(held + x);
      }
      count.set(count.get() + 1);
    };
    builder.for_range(builder.load({ends, bag - 1, {}, bag > 0}), builder.load({ends, bag}), 1, [&](Value position) {
      const Value row = builder.load({rows, position});
      builder.if_then(row >= 0, [&] { take_in(position, row); });
    });
    Value reduced = canonical(total.get());
    if (mode == nn::BagMode::mean) reduced = reduced / math::cast(max(count.get(), 1), widened(dtype));
    builder.store({result, bag * width + column, {}, guard}, math::cast(reduced, dtype));
    if (chosen >= 0) builder.store({chosen, bag * width + column, {}, guard}, best_row.get());
  }
};

/// A group takes one row through all its steps.
struct PathKernel {
  DType dtype;
  int lanes;
  int emissions;
  int skips;
  int sums;
  Argument step_count;
  Argument state_count;

  static Value log_sum(Value a, Value b, Value c) {
    const Value greatest = max(max(a, b), c);
    const Value shift = select(greatest == -HUGE_VAL, 0, greatest);
    return math::log((math::exp(a - shift) + math::exp(b - shift)) + math::exp(c - shift)) + shift;
  }

  void build(KernelBuilder& builder) const {
    constexpr int margin = SumPaths::margin;
    const Value steps = builder.argument(step_count);
    const Value states = builder.argument(state_count);
    const Value row = builder.group();
    const Value thread = builder.thread_id(int64);
    const Value pitch = states + margin;
    const Value start = row * (steps + 1) * pitch + margin;
    const Value never = builder.constant({dtype}, -HUGE_VAL);
    const int threads = builder.threads();

    builder.for_range(thread, states, threads,
                      [&](Value state) { builder.store({sums, start + state}, select(state == 0, 0, never)); });
    builder.for_range(thread, steps + 1, threads, [&](Value step) {
      for (int before = 1; before <= margin; ++before) builder.store({sums, start + step * pitch - before}, never);
    });
    builder.for_range(0, steps, 1, [&](Value step) {
      if (builder.is_gpu()) builder.barrier();
      builder.for_range(thread * lanes, states, threads * lanes, [&](Value state) {
        const Value at = start + step * pitch + state;
        const Value staying = builder.load({sums, at}, lanes);
        const Value moving = builder.load({sums, at - 1}, lanes);
        const Value skipping = builder.load({sums, at - 2}, lanes) + builder.load({skips, row * states + state}, lanes);
        const Value emitted = builder.load({emissions, (row * steps + step) * states + state}, lanes);
        builder.store({sums, at + pitch}, log_sum(staying, moving, skipping) + emitted);
      });
    });
  }
};

}  // namespace

void ReduceBags::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Tensor& table = operands[0];
  const int64_t width = table.view.shape[1];
  const int most_lanes = plan.target.vector_bytes / itemsize(widened(table.dtype)) * (results.size() > 1 ? 1 : 8);
  const bool takes_vectors = !plan.target.is_gpu() && table.view.strides[1] == 1;
  int lanes = takes_vectors ? static_cast<int>(std::min<int64_t>(floor_pow2(width), most_lanes)) : 1;
  // Whole vectors load sooner than guarded ones.
  while (width % lanes != 0 && lanes > 8) lanes /= 2;
  const int64_t items = results[0].size() / width * ceil_div(width, lanes);
  LaunchBuilder launch(plan, "embedding_bag", groups_for(items, bag_pieces_per_group, plan.target),
                       operands[1].size() * width + results[0].size());
  launch.finish(BagKernel{.mode = mode,
                          .dtype = table.dtype,
                          .lanes = lanes,
                          .is_ragged = width % lanes != 0,
                          .table = {launch.read(table), launch.pass(table.view.offset),
                                    launch.pass_each(table.view.strides), launch.pass(width)},
                          .rows = launch.read(fusion::packed(plan, operands[1])),
                          .ends = launch.read(fusion::packed(plan, operands[2])),
                          .factors = operands.size() > 3 ? launch.read(fusion::packed(plan, operands[3])) : -1,
                          .result = launch.write(results[0]),
                          .chosen = results.size() > 1 ? launch.write(results[1]) : -1,
                          .items = launch.pass(items)});
}

void SumPaths::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Tensor emissions = fusion::packed(plan, operands[0]);
  const Tensor skips = fusion::packed(plan, operands[1]);
  const Shape& shape = operands[0].view.shape;
  const int lanes = std::min(plan.target.vector_bytes / itemsize(emissions.dtype), state_multiple);
  LaunchBuilder launch(plan, "ctc_paths", shape[0], 4 * emissions.size());
  launch.finish(PathKernel{.dtype = emissions.dtype,
                           .lanes = plan.target.is_gpu() ? 1 : lanes,
                           .emissions = launch.read(emissions),
                           .skips = launch.read(skips),
                           .sums = launch.write(results[0]),
                           .step_count = launch.pass(shape[1]),
                           .state_count = launch.pass(shape[2])});
}

}  // namespace isobit::ops
