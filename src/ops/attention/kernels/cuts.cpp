#include "ops/attention/problem.h"
#include "ops/kernel_builder.h"

namespace isobit::ops::attention {
namespace {

struct CutsKernel {
  int firsts;
  int stops;
  int cuts;
  Argument rows;
  Argument slots;
  Argument items;

  static constexpr int cpu_chunk = 256;
  /// It asks this many rows at once, so that their loads are in flight together.
  static constexpr int batch = 32;

  // The search starts on the diagonal, where most masks have a row that ends it at once.
  void build(KernelBuilder& builder) const {
    builder.for_each_item(builder.argument(items), cpu_chunk, [&](Value item) {
      const Value count = builder.argument(rows);
      const auto [matrix, slot] = block::divide(item, builder.argument(slots));
      const Value start = block::divide(slot * count, builder.argument(slots)).first;
      // No row sees a column past the last slot, or before the first.
      const ir::Variable asked(select((slot == 0) | (slot + 1 == builder.argument(slots)), count, 0));
      const ir::Variable spanning(builder.integer(0, int32));
      const auto ask = [&] {
        for (int i = 0; i < batch; ++i) {
          const Value next = start + min(asked.get() + i, count - 1);
          const Value row = matrix * count + select(next < count, next, next - count);
          const auto beyond = [&](int memory) { return convert(builder.load({memory, row}) - slot, int32); };
          // The sign is set if the row starts before the slot, and stops after it.
          spanning.set(spanning.get() | (beyond(firsts) & -beyond(stops)));
        }
        asked.set(asked.get() + batch);
      };
      builder.while_loop([&] { return (spanning.get() >= 0) & (asked.get() < count); }, ask);
      builder.store({cuts, item}, select(spanning.get() >= 0, slot, 0));
    });
  }
};

}  // namespace

void FindCuts::operator()(Plan& plan, Tensors given, Tensors results) const {
  const int64_t items = results[0].size();
  LaunchBuilder launch(plan, "attention_cuts", groups_for(items, CutsKernel::cpu_chunk, plan.target), items);
  launch.finish(CutsKernel{.firsts = launch.read(given[0]),
                           .stops = launch.read(given[1]),
                           .cuts = launch.write(results[0]),
                           .rows = launch.pass(given[0].view.shape[1]),
                           .slots = launch.pass(results[0].view.shape.back()),
                           .items = launch.pass(items)});
}

}  // namespace isobit::ops::attention
