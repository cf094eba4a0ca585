#include <type_traits>

#include "devices.h"

namespace isobit::testing {
namespace {

using Ints = std::vector<int32_t>;

static_assert(std::is_assignable_v<Array&, Array>);
static_assert(!std::is_assignable_v<decltype(std::declval<Array&>()[1]), Array>, "z[1] = v would store nothing");
template <class T>
concept AddsToAnElement = requires(T z) { z[1] += 1; };
static_assert(!AddsToAnElement<Array>);

Array int_array(int value) { return full({2}, value, {int32, "cpu"}); }

Kernel bumping_kernel() {
  return {"bump", [](lang::Buffer x) { lang::parallel_for(x.dim(0), [&](lang::Value i) { x(i) = x(i) + 1; }); }};
}

TEST(LostStore, ToATemporarySliceIsRefused) {
  const Kernel bump = bumping_kernel();
  const Array z = zeros({2, 2}, {int32, "cpu"});
  EXPECT_THROW(bump(z[1]), TypeError);
  bump(int_array(0));
  Array row = z[1];
  bump(row);
  EXPECT_EQ(row.to_vector<int32_t>(), Ints(2, 1));
}

TEST(CompiledFunction, KeepsAKernelsStoresWhileACopyIsHeld) {
  const Kernel bump = bumping_kernel();
  const ArrayFunction step = compile([&](std::vector<Array>& arguments) { return bump(arguments[0]); });
  std::vector state{int_array(0)};
  std::vector<Array> history;
  for (int round = 0; round < 3; ++round) {
    step(state);
    history.push_back(state[0]);
  }
  for (int round = 0; round < 3; ++round) EXPECT_EQ(history[round].to_vector<int32_t>(), Ints(2, round + 1));
}

TEST(CompiledFunction, KeepsCopyTo) {
  const ArrayFunction step = compile([](std::vector<Array>& arguments) {
    copy_to(arguments[0], arguments[0] + 1);
    return std::vector{arguments[1] * 2};
  });
  Ints memory{0, 0, 0};
  const Array shared = wrap(&memory[1], {2}, int32, "cpu");
  std::vector apart{shared, int_array(5)};
  std::vector overlapping{shared, shared};
  EXPECT_EQ(step(apart)[0].to_vector<int32_t>(), Ints(2, 10));
  EXPECT_EQ(step(overlapping)[0].to_vector<int32_t>(), Ints(2, 4));
  EXPECT_EQ(memory, (Ints{0, 2, 2}));
}

TEST(CompiledFunction, SeesACapturedArrayChange) {
  std::vector weights{int_array(1)};
  const Array unchanged_copy = weights[0];
  int traces = 0;
  const ArrayFunction scale = compile([&](std::vector<Array>& arguments) {
    ++traces;
    Array local = weights[0];
    local += 0;
    return std::vector{arguments[0] * local[0]};
  });
  std::vector x{int_array(1)};
  const auto expect = [&](int value, int traces_so_far) {
    for (int call = 0; call < 2; ++call) EXPECT_EQ(scale(x)[0].to_vector<int32_t>(), Ints(2, value));
    EXPECT_EQ(traces, traces_so_far);
  };
  expect(1, 1);
  Array other = weights[0];
  other += 7;
  expect(1, 1);
  weights[0] += 1;
  expect(2, 2);
  std::swap(weights[0], other);
  expect(8, 3);
  weights = std::vector{int_array(3)};
  expect(3, 4);
}

TEST(CompiledFunction, RefusesToUpdateACapturedArray) {
  std::vector state{int_array(1)};
  std::vector other{int_array(2)};
  const ArrayFunction assigns = compile([&](std::vector<Array>& arguments) {
    state[0] = arguments[0];
    return std::vector<Array>();
  });
  EXPECT_THROW(assigns(other), TypeError);
  const ArrayFunction reads_both_ways = compile([&](std::vector<Array>& arguments) {
    arguments[0] += 1;
    return std::vector{state[0] * 2};
  });
  EXPECT_THROW(reads_both_ways(state), TypeError);
  EXPECT_EQ(state[0].to_vector<int32_t>(), Ints(2, 1));
}

}  // namespace
}  // namespace isobit::testing
