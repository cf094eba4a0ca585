#include <cfenv>
#include <thread>

#include "devices.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace isobit {
namespace {

using testing::OnEveryDevice;
using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;

INSTANTIATE_TEST_SUITE_P(Api, OnEveryDevice, ::testing::ValuesIn(testing::test_devices()));

TEST_P(OnEveryDevice, ExpressionsReadAsMath) {
  const Array x = asarray(Floats{1, 2, 3, 4, 5, 6}, {2, 3});
  const Array y = asarray(Floats{1, 0, 1});
  EXPECT_EQ(explain(sum(square(x - y))).kernels.size(), 1);
  EXPECT_EQ(sum(square(x - y), {-1}).to_vector<float>(), (Floats{8, 59}));
  EXPECT_EQ(where(x > 3, 2 * x, -1).to_vector<float>(), (Floats{-1, -1, -1, 8, 10, 12}));
  EXPECT_EQ((!(x < 2)).to_vector<bool>(), (std::vector{false, true, true, true, true, true}));
  EXPECT_EQ(std::get<double>(max(x).item().value()), 6);
}

TEST(Reading, ItemConvertsToTheNamedType) {
  const Array x = asarray(Floats{0.5, 300.25}, {2}, "interp");
  EXPECT_EQ(max(x).item<float>(), 300.25F);
  EXPECT_EQ(astype(x[0], bfloat16).item<double>(), 0.5);
  EXPECT_EQ(argmax(x).item<int>(), 1);
  EXPECT_TRUE(any(x > 1).item<bool>());
  EXPECT_EQ(x[0].item<std::complex<float>>(), std::complex<float>(0.5, 0));
  EXPECT_THROW(x[1].item<std::int8_t>(), OverflowError);
  EXPECT_THROW(x.item<float>(), ValueError);
}

TEST_P(OnEveryDevice, ReductionsScansAndRowOps) {
  const Array x = asarray(Floats{1, 5, 3, 2, 2, 2}, {2, 3});
  EXPECT_EQ(argmax(x, 1).to_vector<std::int64_t>(), (Integers{1, 0}));
  EXPECT_EQ(isobit::std(x, 1, {.ordering = Ordering::inner_tree, .correction = 1}).to_vector<float>(), (Floats{2, 0}));
  EXPECT_EQ(cumulative_prod(x, 1).to_vector<float>(), (Floats{1, 5, 15, 2, 4, 8}));
  EXPECT_EQ(explain(nn::layer_norm(x)).kernels.size(), 1);
  EXPECT_EQ(nn::rms_norm(x, {}, {.eps = 0})[1].to_vector<float>(), (Floats{1, 1, 1}));
}

TEST_P(OnEveryDevice, NormsOfChannels) {
  const Array x = asarray(Floats{1, 5, 3, 1}, {2, 2});
  const nn::Statistics statistics = nn::batch_statistics(x);
  EXPECT_EQ(statistics.variance.to_vector<float>(), (Floats{1, 4}));
  EXPECT_EQ(nn::batch_norm(x, {}, {}, {.eps = 0, .statistics = statistics}).to_vector<float>(), (Floats{-1, 1, 1, -1}));
  EXPECT_EQ(nn::group_norm(x, 1, x[0], {}, {.eps = 0}).to_vector<float>(), (Floats{-1, 5, 1, -5}));
}

TEST_P(OnEveryDevice, IndexingGivesViews) {
  const Array x = reshape(arange(12), {3, 4});
  EXPECT_EQ(x[0].to_vector<std::int64_t>(), (Integers{0, 1, 2, 3}));
  EXPECT_EQ((x[{Slice{.step = -1}, 0}]).to_vector<std::int64_t>(), (Integers{8, 4, 0}));
  EXPECT_EQ((x[{ellipsis, newaxis, Slice{1, 3}}]).shape(), (Shape{3, 1, 2}));
  EXPECT_EQ(transpose(x).strides(), (Strides{1, 4}));
}

TEST_P(OnEveryDevice, AnEmptyListOfAxesReducesNone) {
  const Array x = ones({2, 3});
  EXPECT_EQ(sum(x, {}).shape(), (Shape{2, 3}));
  EXPECT_EQ(sum(x, 0).shape(), (Shape{3}));
  EXPECT_EQ(sum(x, {0}).shape(), (Shape{3}));
  EXPECT_EQ(sum(x, all_axes, {.keepdims = true}).shape(), (Shape{1, 1}));
}

TEST_P(OnEveryDevice, CopiesNeverChange) {
  Array x = asarray(Floats{1, 2});
  const Array copy = x;
  x *= 3;
  EXPECT_EQ(x.to_vector<float>(), (Floats{3, 6}));
  EXPECT_EQ(copy.to_vector<float>(), (Floats{1, 2}));
}

TEST_P(OnEveryDevice, ErrorsAreTyped) {
  const Array x = ones({2, 3});
  EXPECT_THROW(x + ones({2}), ValueError);
  EXPECT_THROW(sum(x, 2), AxisError);
  EXPECT_THROW(x[2], IndexError);
  EXPECT_THROW(x.to_vector<double>(), TypeError);
  EXPECT_THROW(ones({1}, {.dtype = int8}) + 200, OverflowError);
  EXPECT_THROW(asarray(Floats{1, 2}, {3}), ValueError);
  EXPECT_THROW(Device("abacus"), DeviceError);
  EXPECT_THROW(eval(ones({1 << 25, 1 << 25})), OutOfMemoryError);
  EXPECT_THROW(ones({1 << 25, 1 << 25}).to_vector<float>(), OutOfMemoryError);
  EXPECT_THROW(load("no such file.npy"), FileError);
  EXPECT_EQ(sum(x).to_vector<float>(), Floats{6});
}

TEST_P(OnEveryDevice, TheCallersFloatModeChangesNothing) {
  const auto compute = [] {
    const Array x = arange(0.0, 7000.0, 0.07) * 1e-44;
    // Each kind of result is subnormal, or comes of a subnormal.
    const Array which = arange(x.size()) % 6;
    Array y = x / 3 + exp(x - 100);
    y = where(which == 1, hypot(sin(x), maximum(x, 1e-40)), y);
    y = where(which == 2, log(x) + ceil(x) + sign(x), y);
    y = where(which == 3, abs(x * std::complex(1e-1, 1e-40)), y);
    y = where(which == 4, astype(astype(x, bfloat16), float32), y);
    y = where(which == 5, random::uniform(random::key(0), x.shape(), 1e-44, 1e-39), y);
    return y.view(int32).to_vector<std::int32_t>();
  };
  std::vector<std::int32_t> in_odd_mode;
  std::thread([&] {
    const auto compiled = options({.jit = Jit::always});
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    constexpr unsigned flush_subnormals = 0x8040;
    _mm_setcsr(_mm_getcsr() | flush_subnormals);
#endif
    in_odd_mode = compute();
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  }).join();
  set_default_device("interp");
  EXPECT_EQ(in_odd_mode, compute());
  EXPECT_GT(in_odd_mode[6000], in_odd_mode[0]);
}

TEST_P(OnEveryDevice, ThreadsUpdateTheirOwnCopies) {
  const Array start = asarray(Integers{1, 2, 3});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([x = start]() mutable {
      for (std::int64_t round = 0; round < 50; ++round) {
        const Array before = sum(x);
        x += 1;
        eval(x);
        EXPECT_EQ(before.to_vector<std::int64_t>(), Integers{6 + 3 * round});
      }
    });
  }
}

TEST_P(OnEveryDevice, ThreadsShareAPendingArray) {
  const Array shared = arange(100000) * 2;
  std::vector<std::jthread> threads(4);
  for (std::int64_t i = 0; i < std::ssize(threads); ++i) {
    threads[i] = std::jthread([&, i] {
      for (int round = 0; round < 10; ++round) {
        EXPECT_EQ(sum(shared + i).to_vector<std::int64_t>(), Integers{100000 * (99999 + i)});
        if (round == 5) eval(shared);
      }
    });
  }
}

TEST(Profile, CountsTheLaunchesUntilItStops) {
  const Array x = asarray(std::vector{1.0F, 2.0F}, {2}, "interp");
  Profile p = profile();
  eval(exp(x));
  eval(exp(x));
  p.stop();
  eval(exp(x));
  ASSERT_EQ(p.kernels().size(), 1);
  EXPECT_EQ(p.kernels()[0].count, 2);
  EXPECT_TRUE(to_string(p).ends_with("interp  exp"));
}

}  // namespace
}  // namespace isobit
