#include <gtest/gtest.h>

#include "ir/interpreter.h"
#include "math/random.h"

namespace isobit::math {
namespace {

using Words = std::array<std::uint32_t, 4>;

Words run_philox(std::uint64_t key, const Words& counter) {
  ir::Builder builder({.name = "philox", .group_size = 1});
  builder.declare({ir::Memory::Space::global, uint32});
  const Value constant = builder.constant({uint64}, key);
  const PhiloxBlock block = philox(constant, {constant.like(counter[0]), constant.like(counter[1]),
                                              constant.like(counter[2]), constant.like(counter[3])});
  for (int word = 0; word < 4; ++word)
    builder.store({0, builder.constant({int32}, word)}, convert(block[word], uint32));

  Words words{};
  const std::array<std::span<std::byte>, 1> buffers{std::as_writable_bytes(std::span(words))};
  const ir::Kernel kernel = builder.finish();
  ir::Interpreter(kernel).run(buffers, {}, 0, 1);
  return words;
}

// Published with Salmon, Moraes, Dror and Shaw's Random123.
TEST(Philox, GivesTheKnownAnswers) {
  EXPECT_EQ(run_philox(0, {0, 0, 0, 0}), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(run_philox(~0ULL, {~0U, ~0U, ~0U, ~0U}), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(run_philox(0x299f31d0'a4093822, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

}  // namespace
}  // namespace isobit::math
