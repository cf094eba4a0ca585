#include <gtest/gtest.h>

#include "driver/nvrtc.h"
#include "ops/attention/plan.h"
#include "ops/indexing/mask_kernels.h"
#include "ops/indexing/scatter_kernels.h"
#include "ops/sort/kernels.h"
#include "runtime/codegen.h"

namespace isobit::fusion {
namespace {

TEST(Jobs, CompileForOldAndNewCards) {
  for (const auto& [language, architecture] : {std::pair(Language::cuda, 75), std::pair(Language::cuda_sm90, 90)}) {
    const Target target = Target::gpu(language);
    const DType dtype = architecture == 90 ? bfloat16 : float64;
    const Scatter scatter{dtype, &math::find_op("add"), layout::View::row_major({9, 64}),
                          layout::View::row_major({999, 64})};
    const SortStep step{dtype, true, true, Permutation::moved, int32};
    std::vector<Job> jobs = scatter_runs(scatter, target);
    jobs.insert(jobs.end(),
                {find_runs(scatter, target), scatter_distinct(scatter, target), sort_by_network(step, {1, 9}, target),
                 count_digits(step, {1, 9999}, 0, target), move_by_digit(step, {1, 9999}, 0, target),
                 search_sorted(dtype, true, 9, 9, target), count_kept(9, target), move_kept(dtype, 9, target)});
    const layout::View heads = layout::View::row_major({1, 2, 300, 64});
    jobs.push_back(attend({dtype, architecture == 90, {heads, heads, heads}, {}, 1}, target));
    const driver::Nvrtc compiler(13, architecture);
    for (const Job& job : jobs) EXPECT_FALSE(compiler.compile(runtime::generate_source({job.build()}, target)).empty());
  }
}

}  // namespace
}  // namespace isobit::fusion
