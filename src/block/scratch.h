#pragma once

#include "block/chains.h"
#include "isobit/shape.h"

// Tiles on a CPU, which lie in the thread's own memory.
namespace isobit::block {

class Scratch {
 public:
  /// The elements have the dtypes of `model`.
  Scratch(const Fields& model, int64_t elements, ir::Memory::Space space = ir::Memory::Space::local);

  Fields load(Value element, int lanes, Value stride = {}) const;
  /// The element is a multiple of `lanes`.
  Fields load_aligned(Value element, int lanes) const;
  void store(Value element, const Fields& values, Value guard = {}) const;

  /// The tree over the middle axis of a row-major (outer, count, inner) block. The results take the first places.
  void reduce(const Combine& combine, int64_t outer, int64_t count, int64_t inner, int lanes) const;

 private:
  Fields load(ir::Address address, int lanes) const;

  ir::Builder* builder_;
  std::vector<DType> dtypes_;
  std::vector<int> memories_;
};

/// The tree over leaves that arrive one at a time. Like a binary counter, it holds a finished subtree for each set
/// bit of the count so far. There is one such stack for each vector in `width` elements.
class CarryStack {
 public:
  CarryStack(Fields identity, int width, int64_t most_leaves, Combine merge);

  /// Adds leaf number `count`.
  void push(Value count, Value column, const Fields& leaf);
  /// Visits the subtrees that `count` leaves make, from the last and smallest.
  void for_each_subtree(Value count, Value column, const std::function<void(const Fields&)>& visit) const;
  /// The tree over `count` leaves, padded with the identity.
  Fields total(Value count, Value column);

 private:
  /// Visits levels from the lowest, with the count's remaining bits. Returns the place where it stopped.
  Value climb(Value count, Value column, Value (*goes_on)(Value), const std::function<void(Value, Value)>& visit) const;
  Fields subtree_at(Value place) const { return levels_.load(place, identity_[0].lanes()); }

  Fields identity_;
  int width_;
  Scratch levels_;
  Combine merge_;
};

/// `accumulators += a @ b`, in blocks that fit the registers. It packs a strip of b and a few rows of a at a time.
class ScratchDot {
 public:
  /// Gives `lanes` neighbours along `axis`, from a row and a column. A scalar stands for equal lanes.
  using Reader = std::function<Value(Value row, Value column, int axis, int lanes)>;
  struct Operands {
    Reader a;
    Reader b;
    /// The neighbours in b's memory run along k.
    bool is_b_transposed;
  };

  /// Its memory serves any number of dots with accumulators of `dtype`. A register has `lanes` lanes of 32 bits.
  ScratchDot(ir::Builder& builder, DType dtype, int lanes);

  /// The accumulators are row-major, of `shape`.
  void add(const Operands& operands, const Scratch& accumulators, const Shape& shape, const DotRange& range) const;

 private:
  static constexpr int most_rows = 8;
  static constexpr int most_depth = 128;

  Value index(int64_t number) const { return builder_.constant({int64}, number); }
  Value widen(Value x, int lanes) const;
  void pack_strip(const Operands& operands, Value first, int depth, Value column, int width) const;

  ir::Builder& builder_;
  DType dtype_;
  int lanes_;
  Scratch rows_;
  Scratch strip_;
};

}  // namespace isobit::block
