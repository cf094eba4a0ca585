#pragma once

#include <optional>

#include "block/chains.h"
#include "block/group.h"

// A group multiplies tiles in shared memory into accumulators in its registers, with a matrix instruction if one fits
// and otherwise thread by thread. The bits are the same either way.
namespace isobit::block {

/// How an operand lies in shared memory. Its side is the rows of the left operand, or the columns of the right one.
struct SharedLayout {
  DType dtype;
  int side;
  int depth;
  /// Its lines run across k, and not along it.
  bool is_across;
  /// Unused elements after each line, which put neighbouring lines in different banks.
  int padding = 0;
  /// It is made of mma::Panel, and is as deep as one.
  bool is_panels = false;

  int pitch() const { return (is_across ? side : depth) + padding; }
  int size() const { return (is_across ? depth : side) * pitch(); }
  int bytes() const { return size() * itemsize(dtype); }
  /// Takes numbers or values.
  auto place(auto i, auto k) const {
    return is_panels ? mma::Panel::place(i, k, is_across) : is_across ? k * pitch() + i : i * pitch() + k;
  }
};

/// The layout in which a matrix instruction reads 16-bit operands with no conflict between banks.
inline SharedLayout panel_layout(DType dtype, int side, bool is_across) {
  const bool is_whole = !is_across || side % mma::Panel::side == 0;
  return {dtype, side, mma::Panel::side, is_across, is_whole ? 0 : mma::Panel::piece, is_whole};
}

struct SharedTile {
  SharedLayout layout;
  int memory;
  /// An int32 that counts elements of the layout's dtype.
  Value start;

  /// The address of `place` + `offset`. The constant is added in 64 bits, where compilers fold it into the access.
  ir::Address address(Value place, int offset = 0, Value guard = {}) const {
    const int scale = itemsize(layout.dtype) / itemsize(start.builder().kernel().memories[memory].dtype);
    return {memory, convert((start + place) * scale, int64) + offset * scale, {}, guard, {.aligned = true}};
  }
};

/// How instructions cover the accumulators where they lie. An instruction's rows and columns need not be neighbours in
/// the tile, since each thread fetches the operands that go with them.
struct MmaPlan {
  MatmulOrder order;
  /// With none, each accumulator is an instruction of its own.
  const mma::Instruction* instruction = nullptr;
  /// The tile's axis that the instruction's m runs along.
  int m_axis = 0;
  /// The bits of a register's number that count within one instruction, and those that count the instructions.
  Vectors within{};
  Vectors repeats{};
  /// What a thread reads of the left and the right operand, of shape (k, side): a fragment for each instruction.
  std::array<Placement, 2> operands{};

  bool reads_panels() const { return instruction != nullptr && instruction->is_async(); }
  int n() const { return instruction->n_with(1 << length(within)); }
};

/// Takes the first of the instructions that fits, for operands that come `depth` values of k at a time.
MmaPlan plan_mma(mma::Set instructions, MatmulOrder order, const Placement& accumulators, int depth,
                 mma::Left left = mma::Left::shared);

/// The placement in which an instruction covers a tile. Nothing if the tile or the group is too small. Teams that read
/// panels stand one below another as far as there are rows, and fit no other placement. Others each get a share that is
/// about square, since that takes the fewest loads.
std::optional<Placement> native_placement(const mma::Instruction& instruction, const Shape& shape, int threads);

/// The placement in which each team has whole rows. One product's result can then be the next one's left operand.
Placement row_placement(const mma::Instruction& instruction, const Shape& shape, int threads);

/// A left operand of 16-bit floats in a `row_placement`. Each word has two registers of that.
struct RegisterTile {
  Placement placement;
  Fields words{};

  /// Rounds a float32 for each register.
  static RegisterTile rounded(Placement placement, const Fields& values, DType dtype);
  /// If the shared tile has fewer rows, it is repeated.
  static RegisterTile loaded(const Group& group, Placement placement, const SharedTile& tile);
};

/// The accumulators of one chain over k. Every thread of the group must reach each call.
class Mma {
 public:
  /// It starts from a scalar for each register. With one instruction for each team, the last columns may be left out.
  Mma(const Group& group, MmaPlan plan, const Fields& initial)
      : group_(group), plan_(std::move(plan)), accumulators_(initial) {
    // Otherwise a compiler may set them only where a loop is skipped, and would then wait after every instruction.
    if (plan_.reads_panels()) group.builder().fence_mmas(accumulators_.variables());
  }

  /// Says that the accumulators are zeros, and that the next `add` is not in a loop of its own.
  void expect_zeros() { is_zero_ = true; }
  /// Adds left @ right, over the first `depth` values of k. Without an instruction, a loop takes `unrolled` at a time.
  /// If the plan reads panels, this is one batch of mmas, which goes on in the background.
  /// `meanwhile` adds other work where the first operands of an instruction are on their way, or else at the start.
  void add(const SharedTile& left, const SharedTile& right, int depth, int unrolled,
           const std::function<void()>& meanwhile = {}) const;
  /// The same, for a plan that was made for `mma::Left::registers`.
  void add(const RegisterTile& left, const SharedTile& right, int depth) const;
  /// Waits for the accumulators. In a matrix unit's order, a zero among them may have either sign.
  Fields result() const;
  /// After a wait, the accumulators may be read and changed. They may hold any NaN.
  void wait() const;
  const FieldsVariable& accumulators() const { return accumulators_; }

 private:
  /// Runs the instructions, on the fragments of A and of B that `fetch` gives for each of their steps along k.
  void issue(ir::MmaAttributes attributes, int memory, int depth,
             const std::function<std::array<Fields, 2>(int k)>& fetch) const;

  const Group& group_;
  MmaPlan plan_;
  FieldsVariable accumulators_;
  mutable bool is_zero_ = false;
};

}  // namespace isobit::block
