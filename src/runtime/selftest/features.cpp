#include "runtime/selftest/features.h"

#include <array>
#include <cmath>

#include "base/noise.h"
#include "ir/builder.h"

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

/// Two panels, copied in the background, are multiplied with their lines along k, and then across it.
ir::Kernel tensor_kernel(DType dtype, int sum_count) {
  using ir::Opcode;
  using ir::Panels;
  ir::Builder builder({dtype == float16 ? "self_test_tensor_f16" : "self_test_tensor_bf16", Panels::threads});
  const int inputs = builder.declare({ir::Memory::Space::global, dtype});
  const int outputs = builder.declare({ir::Memory::Space::global, uint64});
  const int panels = builder.declare(
      {.space = ir::Memory::Space::shared, .dtype = dtype, .size = 2 * Panels::elements, .is_dynamic = true});
  const ir::Value thread = builder.thread_id(int32);
  for (int start = 0; start < 2 * Panels::elements; start += Panels::threads * Panels::piece) {
    const ir::Value place = thread * Panels::piece + start;
    const ir::Value exists = place < 2 * Panels::elements - Panels::piece;
    builder.append({Opcode::copy,
                    ir::no_value,
                    {place.id(), place.id(), exists.id(), place.like(inputs).id()},
                    static_cast<uint64_t>(panels)});
  }
  builder.append({Opcode::commit_copies});

  std::vector<ir::Variable> sums;
  std::vector<ir::Id> operands{thread.like(0).id(), thread.like(Panels::elements).id()};
  while (length(sums) < sum_count) operands.push_back(sums.emplace_back(builder.constant({float32}, 0)).id());
  builder.append({Opcode::await_copies});
  builder.barrier();
  for (const int across : {0, 1}) {
    builder.append({.op = Opcode::tensor_fma,
                    .operands = operands,
                    .immediate = static_cast<uint64_t>(panels),
                    .picks = {across, across}});
  }
  builder.append({Opcode::await_tensor_fmas, ir::no_value, {operands.begin() + 2, operands.end()}});
  for (int sum = 0; sum < sum_count; ++sum)
    builder.store({outputs, thread + sum * Panels::threads}, convert(bits(sums[sum].get()), uint64));
  return builder.finish();
}

/// The factors differ enough in size for another order, or another rounding, to show.
template <DType Factors>
Probes tensor_probes(const Target& /*target*/) {
  constexpr int factors_per_word = 4;
  Probes probes{tensor_kernel(Factors, ir::Panels::elements / ir::Panels::threads), 1};
  Noise noise(0);
  probes.operands.resize(2 * ir::Panels::elements / factors_per_word);
  for (uint64_t& word : probes.operands) {
    for (int factor = 0; factor < factors_per_word; ++factor) {
      const int digits = noise.below(4096) - 2048;
      word = word << 16 | encode_float(std::ldexp(digits, noise.below(12) - 14), Factors);
    }
  }
  probes.results.assign(ir::Panels::elements / probe_items, {"tensor cores", float32, false});
  probes.least_group_size = ir::Panels::threads;
  return probes;
}

bool has_tensor_cores(const Target& target) { return target.has_tensor_cores; }
void drop_tensor_cores(Target& target) { target.has_tensor_cores = false; }

constexpr auto all_features = std::to_array<Feature>({
    {"matrix instructions", [](const Target& target) { return target.has_matrix_fma; },
     [](Target& target) { target.has_matrix_fma = false; }, matrix_probes},
    {"look-back", [](const Target& target) { return target.can_look_back; },
     [](Target& target) { target.can_look_back = false; }, look_back_probes},
    {"clusters", [](const Target& target) { return target.max_cluster_size > 1; },
     [](Target& target) { target.max_cluster_size = 1; }, cluster_probes},
    {"tensor cores", has_tensor_cores, drop_tensor_cores, tensor_probes<float16>},
    {"tensor cores", has_tensor_cores, drop_tensor_cores, tensor_probes<bfloat16>},
});

}  // namespace

std::span<const Feature> features() { return all_features; }

}  // namespace isobit::runtime
