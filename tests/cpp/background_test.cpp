#include <future>
#include <utility>

#include "devices.h"
#include "runtime/compiler/compiler.h"

namespace isobit {
namespace {

int64_t kernels_loaded() { return stats().compiles + stats().cache_hits; }

TEST(Background, ThreadsShareCompilesWhileKernelsAreEvicted) {
  constexpr int size = 2000;
  const Device cpu("cpu");
  const auto set_limit = [&](std::size_t limit) {
    const auto held = cpu.impl().lock();
    return std::exchange(cpu.impl().kernels().limit, limit);
  };
  const std::size_t usual_limit = set_limit(4);
  const Array ramp = arange(size, {int64, cpu});
  const int64_t before = kernels_loaded();
  const auto work = [&](int thread) {
    for (int round = 0; round < 40 || kernels_loaded() == before; ++round) {
      // Each depth is another kernel. The first is always in use, and the others come and go.
      for (const int depth : {1, 2 + (round / 10 + thread) % 8}) {
        Array x = ramp;
        for (int i = 0; i < depth; ++i) x = x ^ 1;
        ASSERT_EQ(max(x * 3).item<int64_t>(), 3 * (size - 1));
      }
      EXPECT_EQ(sum(ramp[{Slice{.stop = 4}}] * ramp[round % size]).item<int64_t>(), 6 * (round % size));
    }
  };
  std::vector<std::future<void>> threads(3);
  for (int thread = 0; thread < length(threads); ++thread)
    threads[thread] = std::async(std::launch::async, work, thread);
  for (std::future<void>& thread : threads) thread.get();
  cpu.impl().compiler().background().finish();
  set_limit(usual_limit);
}

}  // namespace
}  // namespace isobit
