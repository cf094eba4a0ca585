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
      : group_(group),
        tile_(tile),
        wanted_(wanted),
        side_(static_cast<int>(wanted.shape[1])),
        neighbour_(tile.layout.is_across ? 1 : side_),
        first_k_(first_k) {
    const Vector own = (layout::support(wanted.registers) | (count - 1) * side_) & ~layout::support(wanted.threads);
    const int pitch = tile.layout.pitch();
    lanes_ = std::min({1 << std::countr_one(own / neighbour_), 16 / itemsize(tile.layout.dtype), pitch & -pitch,
                       pitch - tile.layout.padding});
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

  /// The operands of an instruction, for each time that it is repeated.
  Fields fragments(const mma::Instruction& instruction, const mma::Fragment& fragment, int k) {
    if (fragment.is_shared) return panels();
    return instruction.is_packed(fragment) ? words(k) : read(k, instruction.dtype);
  }

  /// A word for each two registers of 16 bits.
  Fields words(int k) {
    Fields words(wanted_.register_count() / 2);
    const Fields halves = is_in_matrices() ? Fields() : read(k, tile_.layout.dtype);
    for (int number = 0; number < length(words); ++number) {
      const Vector position = layout::combination(wanted_.registers, 2 * number) + k * side_;
      const auto half = [&](int which) { return convert(bits(halves[2 * number + which]), uint32) << (16 * which); };
      if (halves.empty() && !loaded_.contains(position)) load_matrices(position);
      words[number] = halves.empty() ? loaded_.at(position) : half(0) | half(1);
    }
    return words;
  }

 private:
  /// The XOR of `part(step)` over the steps of the bits that are set in the thread's number.
  ThreadBits own(Vectors steps, const std::function<int(int)>& part) {
    std::ranges::transform(steps, steps.begin(), part);
    if (!own_.contains(steps)) own_[steps] = group_.combination(steps);
    return own_[steps];
  }

  /// The address of a position in `wanted_`, after each thread has moved it by its own steps.
  ir::Address address_of(const Vectors& steps, int position) {
    const SharedLayout& layout = tile_.layout;
    const auto split = [&](const std::function<int(int)>& part) {
      const auto [value, support] = own(steps, part);
      return std::pair(value ^ (part(position) & support), static_cast<int>(part(position) & ~support));
    };
    if (layout.is_panels) {
      const auto [place, offset] = split([&](int at) { return layout.place(at % side_, at / side_); });
      return tile_.address(place, offset);
    }
    const auto [i, further_i] = split([&](int at) { return at % side_; });
    const auto [k, further_k] = split([&](int at) { return at / side_; });
    return tile_.address(layout.place(i, first_k_ + k), layout.place(further_i, further_k));
  }

  /// Where the panel of each register starts.
  Fields panels() {
    const ThreadBits first = own(wanted_.threads, [&](int at) { return at % side_; });
    Fields starts(wanted_.register_count());
    for (int number = 0; number < length(starts); ++number) {
      const Value i = first.flipped(layout::combination(wanted_.registers, number));
      starts[number] = convert(tile_.address(i * mma::Panel::side).index, int32);
    }
    return starts;
  }

  /// Whether each warp wants 8 × 8 matrices, just as ir::Opcode::load_matrices deals them out.
  bool is_in_matrices() const {
    const auto side = static_cast<Vector>(side_);
    return itemsize(tile_.layout.dtype) == 2 && tile_.layout.pitch() % 8 == 0 && wanted_.registers[0] == side &&
           std::ranges::equal(std::span(wanted_.threads).first(5), std::array<Vector, 5>{2 * side, 4 * side, 1, 2, 4});
  }

  /// Loads the matrix at a position, and the next ones that the thread wants.
  void load_matrices(Vector position) {
    Vectors steps = layout::independent({wanted_.registers.begin() + 1, wanted_.registers.end()});
    steps.resize(std::min(length(steps), 2));
    const Vector first = position & ~layout::support(steps);
    const auto line = static_cast<Vector>(tile_.layout.is_across ? side_ : 1);
    Vectors rows = wanted_.threads;
    std::ranges::copy(std::array{line, 2 * line, 4 * line, steps[0], length(steps) > 1 ? steps[1] : 0}, rows.begin());
    const Value words =
        group_.builder().load_matrices(address_of(rows, first), 1 << length(steps), tile_.layout.is_across);
    for (int lane = 0; lane < words.lanes(); ++lane)
      loaded_[first + layout::combination(steps, lane)] = extract(words, lane);
  }

  void load(Vector first, DType dtype) {
    const Value vector =
        math::cast(group_.builder().load_as({tile_.layout.dtype, lanes_}, address_of(wanted_.threads, first)), dtype);
    for (int lane = 0; lane < lanes_; ++lane) loaded_[first + lane * neighbour_] = extract(vector, lane);
  }

  const Group& group_;
  const SharedTile& tile_;
  const Placement& wanted_;
  int side_;
  /// From an element's position in `wanted_` to that of the next in memory.
  int neighbour_;
  int lanes_;
  Value first_k_;
  /// The thread's part of an address, for each list of steps that has been asked for.
  std::map<Vectors, ThreadBits> own_;
  std::map<Vector, Value> loaded_;
};

}  // namespace

RegisterTile RegisterTile::rounded(Placement placement, const Fields& values, DType dtype) {
  RegisterTile tile{std::move(placement)};
  for (int i = 0; i < length(values); i += 2) tile.words.push_back(number_pair(values[i], values[i + 1], dtype));
  return tile;
}

RegisterTile RegisterTile::loaded(const Group& group, Placement placement, const SharedTile& tile) {
  Placement wanted = placement.seen_as({placement.shape[1], placement.shape[0]}, {1, 0});
  for (Vectors* steps : {&wanted.threads, &wanted.registers}) {
    for (Vector& step : *steps) step &= ~static_cast<Vector>(placement.shape[0] - tile.layout.side);
  }
  return {std::move(placement), Reader(group, tile, wanted, tile.start.like(0), tile.layout.depth).words(0)};
}

void Mma::add(const SharedTile& left, const SharedTile& right, int depth, int unrolled,
              const std::function<void()>& meanwhile) const {
  const bool loads_fragments = plan_.instruction != nullptr && !plan_.reads_panels();
  if (meanwhile && !loads_fragments) meanwhile();
  if (const mma::Instruction* instruction = plan_.instruction) {
    const SharedTile& a = plan_.m_axis == 0 ? left : right;
    const SharedTile& b = plan_.m_axis == 0 ? right : left;
    Reader of_a(group_, a, plan_.operands[plan_.m_axis], a.start.like(0), depth);
    Reader of_b(group_, b, plan_.operands[1 - plan_.m_axis], a.start.like(0), depth);
    return issue({instruction, 0, {a.layout.is_across, b.layout.is_across}, a.layout.side}, a.memory, depth,
                 [&](int k) {
                   std::array fragments{of_a.fragments(*instruction, instruction->a, k),
                                        of_b.fragments(*instruction, instruction->b, k)};
                   if (k == 0 && meanwhile && loads_fragments) meanwhile();
                   return fragments;
                 });
  }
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

void Mma::add(const RegisterTile& left, const SharedTile& right, int depth) const {
  const mma::Instruction& instruction = *plan_.instruction;
  const Placement wanted = plan_.operands[0].seen_as(left.placement.shape, {1, 0});
  const layout::Span held(left.placement.registers);
  Reader of_b(group_, right, plan_.operands[1], right.start.like(0), depth);
  issue({&instruction, 0, {false, right.layout.is_across}}, right.memory, depth, [&](int k) {
    Fields words(wanted.register_count() / 2);
    for (int word = 0; word < length(words); ++word)
      words[word] = left.words[*held.solve(layout::combination(wanted.registers, 2 * word) + k) / 2];
    return std::array{words, of_b.fragments(instruction, instruction.b, k)};
  });
}

void Mma::issue(ir::MmaAttributes attributes, int memory, int depth,
                const std::function<std::array<Fields, 2>(int k)>& fetch) const {
  ir::Builder& builder = group_.builder();
  const mma::Instruction& instruction = *plan_.instruction;
  const std::vector<ir::Variable>& all = accumulators_.variables();
  const int repeats = 1 << length(plan_.repeats);

  if (instruction.is_async()) builder.fence_mmas(all);
  for (; attributes.first_k < depth; attributes.first_k += instruction.shape.k) {
    attributes.starts_from_zero = std::exchange(is_zero_, false);
    const std::array<Fields, 2> fragments = fetch(attributes.first_k);
    for (int repeat = 0; repeat < repeats; ++repeat) {
      Fields operands;
      for (const Fields& each : fragments)
        std::copy_n(each.begin() + repeat * length(each) / repeats, length(each) / repeats,
                    std::back_inserter(operands));
      std::vector<ir::Variable> own;
      while (length(own) < length(all) / repeats)
        own.push_back(all[layout::combination(plan_.repeats, repeat) | layout::combination(plan_.within, own.size())]);
      builder.mma(attributes, operands, own, memory);
    }
  }
  if (instruction.is_async()) builder.commit_mmas();
}

void Mma::wait() const {
  if (plan_.reads_panels()) group_.builder().wait_mmas(0, accumulators_.variables());
}

Fields Mma::result() const {
  wait();
  return plan_.instruction != nullptr ? per_field(ir::canonical, accumulators_.get()) : accumulators_.get();
}

}  // namespace isobit::block
