#include <gtest/gtest.h>

#include <set>

#include "driver/nvrtc.h"
#include "ops/attention/kernel.h"
#include "ops/indexing/kernels.h"
#include "ops/sort/kernels.h"
#include "runtime/codegen.h"

namespace isobit::ops {
namespace {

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
    const Tensor heads = plan.temporary({1, 2, 300, 64}, dtype);
    Attention{architecture == 90 ? &mma::hopper : nullptr, 1}(plan, std::array{heads, heads, heads}, std::array{heads});

    const driver::Nvrtc compiler(13, architecture);
    std::set<std::string> keys_seen;
    for (const runtime::Launch& launch : plan.launches) {
      if (launch.lanes > 0 || !keys_seen.insert(launch.key).second) continue;
      EXPECT_FALSE(compiler.compile(runtime::generate_source({launch.build(launch)}, plan.target)).empty());
    }
  }
}

}  // namespace
}  // namespace isobit::ops
