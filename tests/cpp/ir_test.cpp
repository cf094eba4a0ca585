#include <gtest/gtest.h>

#include <algorithm>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "isobit/error.h"
#include "passes/passes.h"

namespace isobit::ir {
namespace {

using Code = std::function<void(Builder&)>;
using Words = std::vector<std::int32_t>;
constexpr int out = 0;
constexpr int staging = 1;

/// A group of four threads, with a buffer and a shared memory of four int32 each.
Kernel build(const Code& code) {
  Builder builder({.name = "test", .group_size = 4});
  builder.declare({Memory::Space::global, int32});
  builder.declare({Memory::Space::shared, int32, 4});
  code(builder);
  return builder.finish();
}

Words run(const Kernel& kernel) {
  Words words(4, -1);
  const std::array<std::span<std::byte>, 1> buffers{std::as_writable_bytes(std::span(words))};
  Interpreter(kernel).run(buffers, {}, 0, 1);
  return words;
}

void expect_fault(const std::string& fault, const Code& code) {
  try {
    run(build(code));
    ADD_FAILURE() << "not caught: " << fault;
  } catch (const InternalError& error) {
    EXPECT_NE(std::string(error.what()).find(fault), std::string::npos) << error.what();
  }
}

Value me(Builder& builder) { return builder.thread_id(int32); }

TEST(Verifier, NamesTheBrokenRule) {
  expect_fault("operand types differ", [](Builder& b) { me(b) + b.constant({int64}, 1); });
  expect_fault("does not take this dtype", [](Builder& b) { sqrt(me(b)); });
  expect_fault("does not take this dtype", [](Builder& b) { b.constant({float16}, 1) + 1; });
  expect_fault("go through float32", [](Builder& b) { convert(me(b), float16); });
  expect_fault("a condition is a scalar bool", [](Builder& b) { b.if_then(me(b), [] {}); });
  expect_fault("no such memory", [](Builder& b) { b.store({7, me(b)}, me(b)); });
  expect_fault("never ended", [](Builder& b) { b.append({Opcode::loop}); });
  expect_fault("not defined here", [](Builder& b) {
    Value inside;
    b.if_then(me(b) == 0, [&] { inside = me(b) + 1; });
    b.store({out, me(b)}, inside);
  });
}

/// Fills a panel and multiplies it by itself, but leaves out the op `missing`.
Kernel wgmma_without(Opcode missing) {
  const mma::Instruction& wgmma = *mma::matching(mma::named("wgmma"), &mma::hopper, float16)[0];
  Builder b({.name = "test", .group_size = wgmma.threads});
  const int panel = b.declare({.space = Memory::Space::shared, .dtype = float16, .size = 4096, .is_dynamic = true});
  const std::vector zeros(4, b.constant({float32}, 0));
  const std::vector<Variable> accumulators(zeros.begin(), zeros.end());
  const Value start = b.constant({int32}, 0);
  b.store({panel, me(b) * 32}, b.constant({float16, 32}, 1));
  if (missing != Opcode::fence_stores) b.fence_stores();
  if (missing != Opcode::barrier) b.barrier();
  if (missing != Opcode::fence_mmas) b.fence_mmas(accumulators);
  b.mma({&wgmma}, std::array{start, start}, accumulators, panel);
  if (missing != Opcode::commit_mmas) b.commit_mmas();
  if (missing != Opcode::wait_mmas) b.wait_mmas(0, accumulators);
  accumulators[0].get();
  return b.finish();
}

TEST(Interpreter, ChecksEachFenceAndWaitOfAnMma) {
  EXPECT_NO_THROW(run(wgmma_without(Opcode::end)));
  for (const Opcode missing :
       {Opcode::fence_stores, Opcode::barrier, Opcode::fence_mmas, Opcode::commit_mmas, Opcode::wait_mmas})
    EXPECT_THROW(run(wgmma_without(missing)), InternalError) << name(missing);
}

/// One warp stores a word for each thread of another, which waits for it, but the op `missing` is left out.
Kernel handover_without(Opcode missing) {
  Builder b({.name = "test", .group_size = 64});
  b.declare({Memory::Space::global, int32});
  b.declare({Memory::Space::shared, int32, 32});
  const Value zero = b.constant({int32}, 0);
  const Address ready{b.declare({.space = Memory::Space::shared, .dtype = uint64, .size = 1, .arrivals = 32}), zero};
  const auto take = [&] {
    if (missing != Opcode::await) b.await(ready, zero);
    b.store({.memory = out, .index = me(b), .guard = me(b) < 4}, b.load({staging, me(b)}));
  };
  const auto give = [&] {
    b.store({staging, me(b) - 32}, me(b));
    if (missing != Opcode::arrive) b.arrive(ready);
  };
  b.if_then(b.warp_id() == 0, take, give, role_branch);
  return b.finish();
}

TEST(Interpreter, RolesMeetOnlyThroughMbarriers) {
  EXPECT_EQ(run(handover_without(Opcode::end)), (Words{32, 33, 34, 35}));
  // One would read too early, and the other would wait for ever.
  for (const Opcode missing : {Opcode::await, Opcode::arrive})
    EXPECT_THROW(run(handover_without(missing)), InternalError) << name(missing);
}

TEST(Interpreter, CatchesWhatHardwareWouldNot) {
  expect_fault("out of bounds", [](Builder& b) { b.store({out, me(b) + 1}, me(b)); });
  expect_fault("out of bounds", [](Builder& b) { b.load({out, me(b) - 1}); });
  expect_fault("not aligned",
               [](Builder& b) { b.load({.memory = out, .index = me(b) & 1, .hints = {.aligned = true}}, 2); });
  expect_fault("nothing wrote", [](Builder& b) { b.load({staging, me(b)}); });
  expect_fault("only some threads", [](Builder& b) { b.if_then(me(b) < 2, [&] { b.barrier(); }); });
  expect_fault("races with another thread's store", [](Builder& b) {
    b.store({staging, me(b)}, me(b));
    b.load({staging, me(b) ^ 1});
  });
  expect_fault("races with another thread's load", [](Builder& b) {
    b.store({staging, me(b)}, me(b));
    b.barrier();
    b.store({staging, me(b)}, b.load({staging, me(b) ^ 1}));
  });
}

TEST(Interpreter, ThreadsLeaveLoopsAndBranchesApart) {
  const Kernel kernel = build([](Builder& b) {
    const Variable total(b.constant({int32}, 0));
    b.for_range(0, me(b) + 1, 1, [&](Value i) {
      b.if_then((i & 1) == 0, [&] { total.set(total.get() + 10); }, [&] { total.set(total.get() + 1); });
    });
    b.store({.memory = out, .index = me(b), .guard = me(b) != 1}, total.get());
  });
  EXPECT_EQ(run(kernel), (Words{10, -1, 21, 22}));
}

TEST(Printer, ShowsStructure) {
  const Kernel kernel = build([](Builder& b) {
    const Value thread = me(b);
    b.if_then(thread < 2, [&] { b.store({out, thread}, thread); });
  });
  EXPECT_EQ(print(kernel), R"(kernel test (group of 4, 0 arguments)
  m0: global i32[]
  m1: shared i32[4]
  v0: i32 = thread_id
  v1: i32 = constant 2
  v2: bool = lt v0, v1
  if v2
    store m0 v0, _, _, v0
  end
)");
}

TEST(Passes, ExchangesThroughSharedMemoryAreFreeOfRaces) {
  const Kernel kernel = build([](Builder& b) { b.store({out, me(b)}, exchange(exchange(me(b), 1) * 10, 2)); });
  const Kernel lowered =
      passes::lower(kernel, {.register_bytes = 0, .has_float64 = true, .has = [](auto&&...) { return false; }});
  EXPECT_EQ(std::ranges::count(lowered.code, Opcode::exchange, &Instruction::op), 0);
  EXPECT_EQ(run(kernel), (Words{30, 20, 10, 0}));
  EXPECT_EQ(run(lowered), run(kernel));
}

TEST(Passes, NanIsMadeCanonicalOnlyWhereItsBitsShow) {
  const Kernel kernel = build([](Builder& b) {
    const Value x = convert(me(b), float32);
    b.store({out, me(b)}, bitcast(-sqrt(abs(x / x) + 1), int32));
  });
  const Kernel lowered = passes::canonicalize_nans(kernel);
  EXPECT_EQ(std::ranges::count(lowered.code, Opcode::canonical, &Instruction::op), 1);
  EXPECT_EQ(run(lowered), run(kernel));
  EXPECT_EQ(run(kernel)[0], static_cast<std::int32_t>(0xffc00000));
}

}  // namespace
}  // namespace isobit::ir
