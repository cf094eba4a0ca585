#include <gtest/gtest.h>

#include <set>

#include "driver/rtc.h"
#include "emit/emit.h"
#include "fusion/plan.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/eval.h"
#include "isobit/manipulation.h"
#include "ops/indexing/kernels.h"
#include "ops/sort/kernels.h"

namespace isobit::ops {
namespace {

// The example in docs/architecture.md.
struct NeighboursKernel {
  int in;  // These three are the numbers of the kernel's memories.
  int differences;
  int sums;
  Argument count;

  void build(KernelBuilder& builder) const {
    builder.for_each_item(builder.argument(count), 4096, [&](Value i) {
      const Value a = builder.load({in, i});
      const Value b = builder.load({in, i + 1});
      builder.store({differences, i}, b - a);
      builder.store({sums, i}, b + a);
    });
  }
};

struct Neighbours {
  void operator()(Plan& plan, Tensors operands, Tensors results) const {
    const Tensor x = fusion::packed(plan, operands[0]);
    const int64_t count = results[0].size();
    LaunchBuilder launch(plan, "neighbours", groups_for(count, 4096, plan.target), count);
    launch.finish(NeighboursKernel{.in = launch.read(x),
                                   .differences = launch.write(results[0]),
                                   .sums = launch.write(results[1]),
                                   .count = launch.pass(count)});
  }
};

std::pair<Array, Array> neighbours(const Array& x) {
  const graph::Op::Result each{{x.size() - 1}, x.dtype()};
  const auto results = graph::record({"neighbours", {each, each}, Neighbours{}}, {x.impl()}, x.device().impl());
  return {Array(results[0]), Array(results[1])};
}

TEST(OpKernels, AnOpWithTwoResultsIsOneLazyLaunch) {
  const Array x = flip(square(arange(5, {int32, Device("interp-warp32")})));
  const auto [differences, sums] = neighbours(x);
  EXPECT_EQ(explain({differences, sums}).ops.size(), 1);
  EXPECT_EQ(differences.to_vector<int>(), (std::vector{-7, -5, -3, -1}));
  EXPECT_EQ(sums.to_vector<int>(), (std::vector{25, 13, 5, 1}));
}

TEST(OpKernels, CompileForOldAndNewCards) {
  for (const auto& [language, architecture] : {std::pair(Language::cuda, 75), std::pair(Language::cuda_sm90, 90)}) {
    Plan plan{Target::gpu(language, 132)};
    const DType dtype = architecture == 90 ? bfloat16 : float64;
    const Tensor table = plan.temporary({9, 64}, dtype);
    const Tensor updates = plan.temporary({2999, 64}, dtype);
    const Tensor keys = plan.temporary({2999}, int32);
    for (const bool are_distinct : {false, true}) {
      Scatter{dtype, &math::find_op("add"), table.view, updates.view, are_distinct}(
          plan, std::array{table, keys, updates}, std::array{table});
    }
    Sort{.rows = 9, .row_size = 64, .descending = true}.add_launches(plan, table, table, keys);
    Sort{.rows = 1, .row_size = 9999, .descending = true}.add_launches(plan, updates, updates, keys);
    Search{true}(plan, std::array{table, table}, std::array{plan.temporary({9, 64}, int64)});
    const Tensor mask = plan.temporary({9}, bool_);
    const Tensor ends = plan.temporary({1}, int64);
    CountMask{}(plan, std::array{mask}, std::array{ends});
    MoveMasked{}(plan, std::array{mask, ends, table}, std::array{table});

    const driver::Nvrtc compiler(13, architecture);
    std::set<std::string> keys_seen;
    for (const runtime::Launch& launch : plan.launches) {
      if (launch.lanes > 0 || !keys_seen.insert(launch.key).second) continue;
      EXPECT_FALSE(compiler.compile(emit::source({launch.build(launch)}, plan.target)).empty());
    }
    fusion::packed(plan, {table.slot, dtype, {{64, 9}, {1, 0}}});
    ir::Kernel batched = plan.launches.back().build(plan.launches.back());
    batched.members = 3;
    EXPECT_FALSE(compiler.compile(emit::source({batched}, plan.target)).empty());
  }
}

}  // namespace
}  // namespace isobit::ops
