#include <optional>

#include "devices.h"

namespace isobit {
namespace {

using lang::Buffer;
using lang::Value;
using lang::Variable;

class Kernels : public testing::OnEveryDevice {};

TEST_P(Kernels, RunLoopsAndBranches) {
  const Kernel collatz("collatz", [](Buffer x, Value limit, Buffer out) {
    lang::parallel_for(x.dim(0), [&](Value i) {
      Variable n(x(i));
      Variable steps(0);
      lang::while_loop([&] { return n != 1; },
                       [&] {
                         lang::if_then(steps == limit, lang::break_loop);
                         n = where(n % 2 == 0, n >> 1, 3 * n + 1);
                         steps += 1;
                       });
      out(i) = steps;
    });
  });
  Array out = zeros({7}, {int32});
  const Array before = out;
  collatz(arange(1, 8), 10, out);
  EXPECT_EQ(out.to_vector<int>(), (std::vector{0, 1, 7, 2, 5, 8, 10}));
  EXPECT_EQ(before.to_vector<int>(), std::vector(7, 0));
  EXPECT_THROW(collatz(arange(1, 9), 10, out), IndexError);
  EXPECT_THROW(collatz(arange(1, 8), 10, before), TypeError);
  EXPECT_THROW(collatz(out, out, out), TypeError);
}

TEST_P(Kernels, ReduceInTheTreeOrderWithTheLibrarysMath) {
  const Kernel noisy("noisy", [](Buffer x, Buffer key) {
    Variable total(0.0);
    lang::parallel_for(x.dim(0), [&](Value i) { total += nn::silu(exp(-x(i))) * lang::random::normal(key(), i); });
    lang::output(total);
  });
  const Array x = linspace(-3, 3, 5001);
  const Array key = random::key(5);
  EXPECT_EQ(noisy(x, key)[0].to_vector<float>(),
            sum(nn::silu(exp(-x)) * random::normal(key, {5001})).to_vector<float>());
}

TEST_P(Kernels, SliceAndMultiplyTiles) {
  const Kernel gram("gram", [](Buffer x) {
    const Buffer out = lang::full({16}, 0, int64);
    tile::programs({1}, {.warps = 1}, [&](const lang::Indices& /*at*/) {
      const Value whole = tile::load(x, {0, 0}, {16, 16}, {.layout = tile::mma({16, 16}, {1, 1})});
      const Value right = tile::extract_slice(whole, {0, 8}, {16, 8});
      tile::store(out, {0}, tile::sum(tile::dot(right, tile::transpose(right)), 1));
    });
    lang::output(out);
  });
  const Array x = reshape(arange(256), {16, 16});
  const Array right = x[{Slice{}, Slice{8}}];
  EXPECT_EQ(gram(x)[0].to_vector<std::int64_t>(), sum(right * sum(right, 0), 1).to_vector<std::int64_t>());
}

TEST_P(Kernels, KeepAnElementsValueUnderAName) {
  const Kernel swap("swap", [](Buffer a) {
    const auto t = a(0);
    a(0) = a(1);
    a(1) = t;
    a(2) = a(3) = 9;
  });
  Array x = arange(4);
  swap(x);
  EXPECT_EQ(x.to_vector<std::int64_t>(), (std::vector<std::int64_t>{1, 0, 9, 9}));
  static_assert(std::is_assignable_v<lang::Element, Value> && !std::is_assignable_v<lang::Element&, Value>);
}

TEST_P(Kernels, GiveWhatTheirLoopsGiveInOrder) {
  const Kernel advance("advance", [](Buffer x) {
    Variable speed(0);
    lang::parallel_for(10, [&](Value /*step*/) {
      speed += 1;
      lang::parallel_for(x.dim(0), [&](Value i) { x(i) = x(i) + speed; });
    });
    lang::parallel_for({1, 4}, [&](Value i) { x(i) += x(i - 1); });
  });
  Array x = zeros({50'000}, {int32});
  EXPECT_NE(advance.explain(x).find("  loop 2\n    parallel: "), std::string::npos);
  advance(x);
  EXPECT_EQ(x[{Slice{.stop = 5}}].to_vector<int>(), (std::vector{55, 110, 165, 220, 55}));
}

INSTANTIATE_TEST_SUITE_P(Devices, Kernels, ::testing::ValuesIn(testing::test_devices()));

TEST(Recording, RefusesAValueOutsideItsBlockOrItsKernel) {
  std::optional<Value> kept;
  const Kernel leaks("leaks", [&](Buffer x) {
    lang::parallel_for(1, [&](Value i) { kept = i + 1; });
    x(0) = *kept;
  });
  const Kernel borrows("borrows", [&](Buffer x) { x(0) = *kept; });
  Array x = zeros({1});
  EXPECT_THROW(leaks(x), ValueError);
  EXPECT_THROW(borrows(x), ValueError);
  EXPECT_THROW(*kept + 1, ValueError);
}

}  // namespace
}  // namespace isobit
