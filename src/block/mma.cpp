#include "block/mma.h"

#include <map>

#include "math/number.h"

namespace isobit::block {
namespace {

/// Loads what a thread needs of an operand, each element once, and neighbours in one access.
class Reader {
 public:
  /// It serves `count` values of k from `first_k` on, which is a multiple of `count`.
  Reader(const Group& group, const SharedTile& tile, const Placement& wanted, Value first_k, int count)
      : tile_(tile),
        wanted_(wanted),
        side_(tile.layout.side),
        neighbour_(tile.layout.is_across ? 1 : side_),
        first_k_(first_k),
        own_i_(group.combination(wanted.seen_as({side_}, {1}).threads)),
        own_k_(group.combination(wanted.seen_as({wanted.shape[0]}, {0}).threads)) {
    const Vector own = (layout::support(wanted.registers) | (count - 1) * side_) & ~layout::support(wanted.threads);
    const int pitch = tile.layout.pitch();
    lanes_ = std::min({1 << std::countr_one(own / neighbour_), 16 / itemsize(tile.layout.dtype), pitch & -pitch});
  }

  /// A value of `dtype` for each register, `k` steps on.
  Fields read(int k, DType dtype) {
    Fields values(wanted_.register_count());
    for (int number = 0; number < length(values); ++number) {
      const Vector position = layout::combination(wanted_.registers, number) + k * side_;
      if (!loaded_.contains(position)) load(position & ~((lanes_ - 1) * neighbour_), dtype);
      values[number] = loaded_.at(position);
    }
    return values;
  }

  /// Where the panel of each register starts.
  Fields panels() const {
    Fields starts(wanted_.register_count());
    for (int number = 0; number < length(starts); ++number)
      starts[number] =
          tile_.address(own_i_.flipped(layout::combination(wanted_.registers, number)) * mma::Panel::side).index;
    return starts;
  }

 private:
  void load(Vector first, DType dtype) {
    const Value place = tile_.layout.place(own_i_.flipped(first % side_), first_k_ + own_k_.flipped(first / side_));
    const Value vector = math::cast(place.builder().load_as({tile_.layout.dtype, lanes_}, tile_.address(place)), dtype);
    for (int lane = 0; lane < lanes_; ++lane) loaded_[first + lane * neighbour_] = extract(vector, lane);
  }

  const SharedTile& tile_;
  const Placement& wanted_;
  int side_;
  /// From an element's position in `wanted_` to that of the next in memory.
  int neighbour_;
  int lanes_;
  Value first_k_;
  ThreadBits own_i_;
  ThreadBits own_k_;
  std::map<Vector, Value> loaded_;
};

}  // namespace

void Mma::add(const SharedTile& left, const SharedTile& right, int depth, int unrolled) const {
  if (plan_.instruction != nullptr) return add_by_instruction({left, right}, depth);
  const auto fetch = [&](Value k, int count) {
    Reader lefts(group_, left, plan_.operands[0], k, count);
    Reader rights(group_, right, plan_.operands[1], k, count);
    std::vector<OperandPairs> steps(count);
    for (int j = 0; j < count; ++j) {
      const Fields a = lefts.read(j, widened(plan_.order.dtype));
      const Fields b = rights.read(j, widened(plan_.order.dtype));
      for (int number = 0; number < length(a); ++number) steps[j].emplace_back(a[number], b[number]);
    }
    return steps;
  };
  extend_chains(plan_.order, accumulators_, left.start.like(0), left.start.like(depth), {unrolled, fetch});
}

void Mma::add_by_instruction(const std::array<SharedTile, 2>& tiles, int depth) const {
  ir::Builder& builder = group_.builder();
  const mma::Instruction& instruction = *plan_.instruction;
  const std::vector<ir::Variable>& all = accumulators_.variables();
  const SharedTile& a = tiles[plan_.m_axis];
  const SharedTile& b = tiles[1 - plan_.m_axis];
  Reader of_a(group_, a, plan_.operands[plan_.m_axis], a.start.like(0), depth);
  Reader of_b(group_, b, plan_.operands[1 - plan_.m_axis], a.start.like(0), depth);
  const int repeats = 1 << length(plan_.repeats);

  if (instruction.is_async()) builder.fence_mmas(all);
  for (int k = 0; k < depth; k += instruction.shape.k) {
    const std::array fragments{instruction.a.is_shared ? of_a.panels() : of_a.read(k, instruction.dtype),
                               instruction.b.is_shared ? of_b.panels() : of_b.read(k, instruction.dtype)};
    for (int repeat = 0; repeat < repeats; ++repeat) {
      Fields operands;
      for (const Fields& each : fragments)
        std::copy_n(each.begin() + repeat * length(each) / repeats, length(each) / repeats,
                    std::back_inserter(operands));
      std::vector<ir::Variable> own;
      while (length(own) < 1 << length(plan_.within))
        own.push_back(all[layout::combination(plan_.repeats, repeat) | layout::combination(plan_.within, own.size())]);
      builder.mma({&instruction, k, {a.layout.is_across, b.layout.is_across}}, operands, own, a.memory);
    }
  }
  if (instruction.is_async()) builder.commit_mmas();
}

Fields Mma::result() const {
  if (plan_.reads_panels()) group_.builder().wait_mmas(0, accumulators_.variables());
  return plan_.instruction != nullptr ? per_field(ir::canonical, accumulators_.get()) : accumulators_.get();
}

}  // namespace isobit::block
