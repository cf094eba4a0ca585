#include <array>
#include <cmath>

#include "base/check.h"
#include "base/noise.h"
#include "ir/builder.h"
#include "runtime/selftest/probes.h"

namespace isobit::runtime {
namespace {

/// Each group waits for the one before it, and there are more groups than any GPU holds at once. So a GPU that starts
/// them out of order, or does not show one group's store to another, has a group that waits in vain.
Probes look_back_probes(const Target& /*target*/) {
  constexpr int rows = 16;
  // A wait ends after a second or two, so that such a GPU fails and does not hang.
  constexpr int most_polls = 1 << 22;
  ir::Builder builder({"self_test_look_back", 1});
  const int inputs = builder.declare({ir::Memory::Space::global, uint64});
  const int outputs = builder.declare({ir::Memory::Space::global, uint64});
  const int mailbox = builder.declare({.space = ir::Memory::Space::global, .dtype = uint64, .is_mailbox = true});
  const ir::Value group = builder.group_id(int32);
  const ir::Variable earlier(builder.constant({uint64}, 0));
  const ir::Variable polls(group.like(0));
  builder.while_loop([&] { return (group > 0) & (earlier.get() == 0) & (polls.get() < most_polls); },
                     [&] {
                       earlier.set(builder.load({mailbox, group - 1}));
                       polls.set(polls.get() + 1);
                     });
  const ir::Value own = (earlier.get() * 3 + builder.load({inputs, group & 1})) | 1;
  builder.store({mailbox, group}, own);
  builder.store({outputs, group}, own);

  Noise noise(0);
  Probes probes{builder.finish(), int64_t{rows} * probe_items, {noise.word(), noise.word()}};
  probes.results.assign(rows, {"look-back", uint64, false});
  return probes;
}

/// Each group of the largest cluster stores to every other.
Probes cluster_probes(const Target& target) {
  const int threads = target.warp_size;
  ir::Builder builder({"self_test_clusters", threads});
  const int inputs = builder.declare({ir::Memory::Space::global, uint64});
  const int outputs = builder.declare({ir::Memory::Space::global, uint64});
  const int staging = builder.declare({ir::Memory::Space::shared, uint32, threads});
  const ir::Value thread = builder.thread_id(int32);
  const ir::Value item = builder.group_id(int32) * threads + thread;
  builder.share(staging, convert(builder.load({inputs, item}), uint32), target.max_cluster_size);
  builder.store({outputs, item}, convert(builder.load({staging, thread}), uint64));

  Probes probes{builder.finish(), probe_items / threads, std::vector<uint64_t>(probe_items)};
  std::ranges::generate(probes.operands, [noise = Noise(0)]() mutable { return noise.word(); });
  probes.results = {{"clusters", uint32, false}};
  probes.least_group_size = threads;
  return probes;
}

/// A probe of a matrix instruction chains this many, which take a whole panel.
constexpr int chained = 4;

/// Each group has `size` elements for A and as many for B. Panels are copied in the background, and are read with their
/// lines along k and across it by turns.
ir::Kernel mma_kernel(std::string name, const mma::Instruction& row, int size, int count) {
  ir::Builder builder({std::move(name), row.threads});
  const int inputs = builder.declare({ir::Memory::Space::global, row.dtype});
  const int outputs = builder.declare({ir::Memory::Space::global, uint64});
  const ir::Value thread = builder.thread_id(int32);
  const ir::Value group = builder.group_id(int32);
  const std::vector zeros(count, builder.constant({widened(row.dtype)}, 0));
  const std::vector<ir::Variable> accumulators(zeros.begin(), zeros.end());
  int panels = 0;
  if (row.is_async()) {
    panels =
        builder.declare({.space = ir::Memory::Space::shared, .dtype = row.dtype, .size = 2 * size, .is_dynamic = true});
    builder.for_range(
        thread * mma::Panel::piece, thread.like(2 * size), row.threads * mma::Panel::piece, [&](ir::Value at) {
          builder.copy_async({panels, at}, {inputs, group * (2 * size) + at, {}, at < 2 * size - mma::Panel::piece});
        });
    builder.commit_copies();
    builder.wait_copies(0);
    builder.fence_stores();
    builder.barrier();
  }
  for (int step = 0; step < chained; ++step) {
    std::vector<ir::Value> operands;
    for (const auto& [fragment, start] : {std::pair(row.a, 0), std::pair(row.b, size)}) {
      for (int number = 0; number < row.operand_count(fragment); ++number) {
        const ir::Value own = group * (2 * size) + start +
                              (thread + (number * chained + step) * row.threads) * (row.is_packed(fragment) ? 2 : 1);
        operands.push_back(fragment.is_shared ? thread.like(start)
                                              : builder.load_as({row.operand_dtype(fragment)}, {inputs, own}));
      }
    }
    if (row.is_async()) builder.fence_mmas(accumulators);
    builder.mma({&row, step * row.shape.k, {step % 2 == 1, step % 2 == 1}}, operands, accumulators, panels);
  }
  if (row.is_async()) {
    builder.commit_mmas();
    builder.wait_mmas(0, accumulators);
  }
  for (int i = 0; i < count; ++i) {
    const ir::Value result = row.order != nullptr ? accumulators[i].get() + 0 : canonical(accumulators[i].get());
    builder.store({outputs, (group * count + i) * row.threads + thread}, convert(bits(result), uint64));
  }
  return builder.finish();
}

/// The operands differ enough in size for another order, or another rounding, to show. In the third of every four
/// groups A is around the subnormals, and in the fourth a few operands are zeros, infinities or NaN.
Probes mma_probes(int number) {
  const mma::Instruction& row = mma::instructions[number];
  const int size = row.shape.m * row.shape.k * chained;
  const int results = row.shape.m * std::min(row.shape.n, mma::Panel::side);
  const int groups = std::max(4, probe_items / results);
  Probes probes{mma_kernel(fmt::format("self_test_mma{}", number), row, size, results / row.threads), groups};
  const int width = bit_width(row.dtype);
  const std::array specials{0.0, -0.0, HUGE_VAL, -HUGE_VAL, std::nan("")};
  Noise noise(0);
  probes.operands.resize(2 * groups * size * width / 64);
  for (int i = 0; i < 2 * groups * size; ++i) {
    const int exponent = noise.below(12) - 3 + (i / size % 8 == 4 ? mma::least_normal_exponent(row.dtype) - 6 : 0);
    double x = std::ldexp(static_cast<double>(static_cast<int64_t>(noise.word())), exponent - 63);
    if (i / size % 8 >= 6 && noise.below(64) == 0) x = specials[noise.below(length(specials))];
    probes.operands[i * width / 64] |= encode_float(x, row.dtype) << (i * width % 64);
  }
  probes.results.assign(groups * results / probe_items,
                        {fmt::format("{}: {}", row.unit, row.name), widened(row.dtype), false});
  probes.least_group_size = row.threads;
  return probes;
}

/// One box hangs over two edges of a matrix. Each thread gives back 64 bits of the panel.
Probes bulk_copy_probes(const Target& /*target*/) {
  constexpr int lines = mma::Panel::side;
  constexpr int pitch = 72;
  ir::Builder builder({"self_test_bulk_copies", probe_items / 8});
  const int inputs = builder.declare({ir::Memory::Space::global, uint16});
  const int outputs = builder.declare({ir::Memory::Space::global, uint64});
  const int panel =
      builder.declare({.space = ir::Memory::Space::shared, .dtype = uint16, .size = lines * lines, .is_dynamic = true});
  const ir::Value thread = builder.thread_id(int32);
  const ir::Value zero = thread.like(0);
  const ir::Address landed{
      builder.declare({.space = ir::Memory::Space::shared, .dtype = uint64, .size = 1, .arrivals = 1}), zero};
  const int map = builder.declare_map({.memory = inputs, .rank = 2, .lines = lines, .first_argument = 0});
  builder.if_then(thread == 0, [&] {
    builder.arrive(landed, 2 * lines * lines);
    builder.copy_box({panel, zero}, map, std::array{thread.like(16), thread.like(3)}, landed, false);
  });
  builder.await(landed, zero);
  builder.for_range(thread, thread.like(probe_items), builder.kernel().group_size, [&](ir::Value item) {
    builder.store({outputs, item}, builder.load_as({uint64}, {panel, item * 4}));
  });

  Probes probes{builder.finish(), 1, std::vector<uint64_t>(lines * pitch / 4)};
  std::ranges::generate(probes.operands, [noise = Noise(0)]() mutable { return noise.word(); });
  probes.arguments = {mma::Panel::piece, pitch - 3, lines - 1, 1, pitch};
  probes.results = {{"bulk copies", uint64, false}};
  probes.least_group_size = probes.kernel.group_size;
  return probes;
}

std::vector<Feature> all_features() {
  std::vector<Feature> all{
      {"look-back", &Target::can_look_back, [](Target& target) { target.can_look_back = false; }, look_back_probes},
      {"clusters", [](const Target& target) { return target.max_cluster_size > 1; },
       [](Target& target) { target.max_cluster_size = 1; }, cluster_probes},
      {"bulk copies", &Target::has_bulk_copies, [](Target& target) { target.has_bulk_copies = false; },
       bulk_copy_probes}};
  for (int number = 0; number < length(mma::instructions); ++number) {
    const mma::Set own = mma::Set{1} << number;
    all.push_back({mma::instructions[number].unit,
                   [own](const Target& target) { return (target.instructions & own) != 0; },
                   [own](Target& target) { target.instructions &= ~own; },
                   [number](const Target& /*target*/) { return mma_probes(number); }, mma::instructions[number].name});
  }
  return all;
}

}  // namespace

std::span<const Feature> features() {
  // It is never destroyed, since a device may be opened while the process exits.
  static const auto* const all = new std::vector(all_features());
  return *all;
}

}  // namespace isobit::runtime
