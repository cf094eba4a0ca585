#include <map>

#include "block/mma.h"

namespace isobit::block {
namespace {

/// An instruction's accumulators cannot spill, so in all threads together they take at most half of the registers.
constexpr int most_accumulators = 32768;

/// How a thread reads an operand if each of its accumulators is on its own.
MmaPlan plan_by_threads(MatmulOrder order, const Placement& accumulators, int depth) {
  MmaPlan plan{order};
  for (int bit = 0; bit < length(accumulators.registers); ++bit) plan.repeats.push_back(1U << bit);
  for (const int axis : {0, 1})
    plan.operands[axis] = accumulators.seen_as({depth, accumulators.shape[axis]}, {-1, axis});
  return plan;
}

/// An instruction fits if each step of its C can be matched with a step of the tile along the same axis.
std::optional<MmaPlan> fit(MmaPlan plan, const mma::Instruction& instruction, int m_axis) {
  const int team_bits = floor_log2(instruction.threads);
  const Placement& by_m = plan.operands[m_axis];
  const Placement& by_n = plan.operands[1 - m_axis];
  std::map<mma::Index, Vector> steps{{{}, 0}};
  const auto match = [&](mma::Index step, Vector along_m, Vector along_n) {
    return (step.m != 0) == (along_m != 0) && (step.n != 0) == (along_n != 0) &&
           steps.emplace(step, along_m + along_n).second;
  };
  for (int bit = 0; bit < team_bits; ++bit) {
    if (!match(instruction.c.threads[bit], by_m.threads[bit], by_n.threads[bit])) return std::nullopt;
  }
  for (const mma::Index step : instruction.c.registers) {
    const auto found = std::ranges::find_if(plan.repeats, [&](Vector bit) {
      return match(step, layout::combination(by_m.registers, bit), layout::combination(by_n.registers, bit));
    });
    if (found == plan.repeats.end() || by_m.thread_count() << length(plan.within) == most_accumulators) break;
    plan.within.push_back(*found);
    plan.repeats.erase(found);
  }
  plan.instruction = &instruction;
  plan.m_axis = m_axis;
  if (plan.n() < instruction.least_n) return std::nullopt;

  for (const int axis : {0, 1}) {
    const mma::Fragment& fragment = axis == m_axis ? instruction.a : instruction.b;
    Placement& operand = plan.operands[axis];
    const auto position = [&](mma::Index step) { return step.k * operand.shape[1] + steps.at({step.m, step.n}); };
    Vectors registers(floor_log2(fragment.register_count()));
    std::transform(fragment.registers.begin(), fragment.registers.begin() + length(registers), registers.begin(),
                   position);
    std::transform(fragment.threads.begin(), fragment.threads.begin() + team_bits, operand.threads.begin(), position);
    for (const Vector bit : plan.repeats) registers.push_back(layout::combination(operand.registers, bit));
    operand.registers = registers;
  }
  return plan;
}

/// The teams together cover `height` rows at a time, and each has `width` columns.
Placement placement_of_teams(const mma::Instruction& instruction, const Shape& shape, int64_t height, int64_t width) {
  Placement placement{shape};
  const auto take = [&](Vectors& vectors, mma::Index step) {
    if (step != mma::Index{} && step.n < instruction.least_n) vectors.push_back(step.m * shape[1] + step.n);
  };
  for (const mma::Index step : instruction.c.threads) take(placement.threads, step);
  for (const mma::Index step : instruction.c.registers) take(placement.registers, step);
  for (int64_t n = instruction.least_n; n < shape[1]; n *= 2)
    (n < width ? placement.registers : placement.threads).push_back(n);
  for (int64_t m = instruction.shape.m; m < shape[0]; m *= 2)
    (m < height ? placement.threads : placement.registers).push_back(m * shape[1]);
  return placement;
}

}  // namespace

MmaPlan plan_mma(mma::Set instructions, MatmulOrder order, const Placement& accumulators, int depth, mma::Left left) {
  MmaPlan by_threads = plan_by_threads(order, accumulators, depth);
  const int threads = accumulators.thread_count();
  for (const mma::Instruction* each : mma::matching(instructions, order.unit, order.dtype, left)) {
    if (threads < each->threads || depth < each->shape.k) continue;
    if (each->is_async() && native_placement(*each, accumulators.shape, threads) != accumulators) continue;
    for (const int m_axis : {0, 1}) {
      if (std::optional<MmaPlan> plan = fit(by_threads, *each, m_axis)) return *std::move(plan);
    }
  }
  return by_threads;
}

std::optional<Placement> native_placement(const mma::Instruction& instruction, const Shape& shape, int threads) {
  const int64_t teams = threads / instruction.threads;
  int64_t height = std::min(teams * instruction.shape.m, shape[0]);
  // Halving the height doubles each team's rows, and halves its columns.
  const auto is_wide = [&] {
    return shape[1] * height / (teams * instruction.shape.m) >= 2 * shape[0] * instruction.shape.m / height;
  };
  while (!instruction.is_async() && height > instruction.shape.m && is_wide()) height /= 2;
  const int64_t width = shape[1] * height / std::max<int64_t>(teams * instruction.shape.m, 1);
  if (height < instruction.shape.m || width < instruction.least_n) return std::nullopt;
  return placement_of_teams(instruction, shape, height, width);
}

Placement row_placement(const mma::Instruction& instruction, const Shape& shape, int threads) {
  return placement_of_teams(instruction, shape, threads / instruction.threads * instruction.shape.m, shape[1]);
}

}  // namespace isobit::block
