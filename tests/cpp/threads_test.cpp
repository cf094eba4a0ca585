#include <barrier>
#include <future>

#include "devices.h"

namespace isobit {
namespace {

constexpr int thread_count = 8;
constexpr int thread_rounds = 6;
constexpr int shared_size = 96;

/// Calls `work(number)` on every thread at once, and rethrows what any throws.
void on_all_threads(const std::function<void(int)>& work) {
  std::barrier start(thread_count);
  std::vector<std::future<void>> threads(thread_count);
  for (int number = 0; number < thread_count; ++number) {
    threads[number] = std::async(std::launch::async, [&, number] {
      // Options belong to a thread, so the tiers run side by side.
      const OptionsScope tier({.jit = std::array{Jit::always, Jit::never, Jit::automatic}[number % 3]});
      start.arrive_and_wait();
      work(number);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

Array shared_ramp() { return arange(shared_size, {int32}); }

/// The elements of `shared_ramp() * step + first`.
std::vector<int> ramp_values(int step, int first) {
  std::vector<int> values(shared_size);
  for (int i = 0; i < shared_size; ++i) values[i] = i * step + first;
  return values;
}

class Threads : public testing::OnEveryDevice {};

TEST_P(Threads, EvaluateOnePendingGraph) {
  for (int round = 0; round < thread_rounds; ++round) {
    const Array doubled = shared_ramp() * 2;
    const Array total = sum(doubled);
    on_all_threads([&](int number) {
      EXPECT_EQ((doubled + number).to_vector<int>(), ramp_values(2, number));
      EXPECT_EQ(total.to_vector<int64_t>()[0], shared_size * (shared_size - 1));
      EXPECT_EQ(doubled.view(uint32).view(int32).to_vector<int>(), ramp_values(2, 0));
    });
  }
}

TEST_P(Threads, UpdateTheirOwnCopiesOfOneArray) {
  const Array shared = shared_ramp() + 0;
  const Array order = flip(arange(shared_size));
  on_all_threads([&](int number) {
    Array own = shared;
    for (int round = 0; round < thread_rounds; ++round) {
      own += number;
      own = own.at({order}).add(1);
      if (round % 2 == 0) eval(own);
    }
    EXPECT_EQ(own.to_vector<int>(), ramp_values(1, thread_rounds * (number + 1)));
  });
  EXPECT_EQ(shared.to_vector<int>(), ramp_values(1, 0));
}

TEST_P(Threads, RecordLongChainsOnOneArray) {
  constexpr int steps = 300;
  const Array shared = shared_ramp() + 0;
  on_all_threads([&](int /*number*/) {
    Array total = shared;
    for (int step = 1; step < steps; ++step) total = total + shared;
    EXPECT_EQ(total.to_vector<int>(), ramp_values(steps, 0));
  });
}

TEST_P(Threads, ShareStreamsAndMakeTheirOwn) {
  const Stream common;
  const Array shared = [&] {
    const OptionsScope on_common({.stream = common});
    return shared_ramp() * 2;
  }();
  on_all_threads([&](int number) {
    for (int round = 0; round < thread_rounds; ++round) {
      const Stream stream = round % 2 == 0 ? Stream() : common;
      const OptionsScope on_it({.stream = stream});
      const Array result = shared + number;
      eval(result);
      round % 3 == 0 ? synchronize() : stream.synchronize();
      EXPECT_EQ(result.to_vector<int>(), ramp_values(2, number));
    }
  });
}

TEST_P(Threads, ShareACompiledFunction) {
  const Array captured = shared_ramp() + 0;
  const ArrayFunction step = compile([&](std::vector<Array>& arguments) {
    arguments[0] += captured;
    return std::vector{arguments[0] * 2};
  });
  on_all_threads([&](int number) {
    std::vector state{full({shared_size}, number, {int32})};
    for (int round = 1; round <= thread_rounds; ++round)
      EXPECT_EQ(step(state)[0].to_vector<int>(), ramp_values(2 * round, 2 * number));
  });
}

TEST_P(Threads, ShareAKernel) {
  const Kernel shift("shift", [](lang::Buffer x, lang::Value amount, lang::Buffer out) {
    lang::parallel_for(x.dim(0), [&](lang::Value i) { out(i) = x(i) + amount; });
  });
  const Array shared = shared_ramp() * 2;
  on_all_threads([&](int number) {
    Array out = zeros({shared_size}, {int32});
    for (int round = 0; round < thread_rounds; ++round) {
      shift(shared, number + round, out);
      EXPECT_EQ(out.to_vector<int>(), ramp_values(2, number + round));
    }
  });
}

TEST_P(Threads, EachSeeAFailedReadAndProfileMeanwhile) {
  const Array shared = shared_ramp() + 0;
  const Array failed = shared[{shared + 1}];
  on_all_threads([&](int number) {
    const Profile profile;
    EXPECT_THROW(failed.to_vector<int>(), IndexError);
    EXPECT_EQ((shared + number).to_vector<int>(), ramp_values(1, number));
    EXPECT_FALSE(profile.kernels().empty());
  });
}

TEST(ThreadPool, ServesLaunchesFromSeveralThreads) {
  constexpr int64_t size = 1 << 18;
  on_all_threads([&](int number) {
    const Array ramp = arange(size, {int64, Device(number % 4 == 0 ? "interp" : "cpu")});
    EXPECT_EQ(sum(ramp + number).to_vector<int64_t>()[0], size * (size - 1) / 2 + size * number);
  });
}

INSTANTIATE_TEST_SUITE_P(Devices, Threads, ::testing::ValuesIn(testing::test_devices()));

}  // namespace
}  // namespace isobit
