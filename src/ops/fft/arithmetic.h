#pragma once

// All the float operations of a transform. The kernels only say where the elements lie and which thread takes which.

#include <functional>
#include <span>

#include "math/number.h"
#include "ops/fft/recipe.h"

namespace isobit::fft {

using ir::Value;
using math::Number;

/// A place in a sequence. Neither term is negative, and the constant one can become part of an address.
struct Position {
  Value base;
  int64_t shift = 0;

  Value value() const { return base + shift; }
};

/// Gives the element of a sequence at any position.
using Reader = std::function<Number(const Position&)>;

/// Makes one sequence from another, by the stages of one pile. They are in Stockham's form: where the earlier stages
/// have made transforms of size L, frequency k of transform m lies at m · L + k.
struct Step {
  /// The number of elements that it writes to each sequence.
  int64_t size;
  /// With 1, it only applies its maps.
  int pile = 1;
  /// The L of its input.
  int64_t span = 1;
  /// Which of the pass's tables it uses, and where in that its roots are; see Recipe::Table::roots.
  int table = 0;
  int64_t roots = 0;
  /// It reads its input through these.
  Maps maps{};

  /// A line that holds a block of several axes has many sequences. It reads them as the middle axis of this shape.
  struct Block {
    int64_t outer = 1;
    int64_t middle = 0;
    int64_t inner = 1;
  } block{};

  bool is_loop() const { return pile > largest_pile; }
  /// An *item* is what a thread computes at once: a whole butterfly, or two results of one that is a loop.
  int64_t items_in_a_sequence() const { return size / pile * (is_loop() ? pile / 2 + 1 : 1); }
  int64_t items() const { return block.outer * items_in_a_sequence() * block.inner; }
  int64_t elements() const { return block.outer * size * block.inner; }
};

struct Output {
  Position position;
  Number value;
  /// If it exists, whether to store the value.
  Value guard{};
};

/// Where a kernel's sequence stands in a longer transform, of which it does only some stages.
struct Subsequence {
  /// The L that earlier launches have reached, and the frequency below it that this sequence belongs to.
  int64_t span = 1;
  Value frequency{};
  /// If it exists, lanes have consecutive frequencies, and it counts them.
  Value lane_count{};
  int lanes = 1;
};

class Arithmetic {
 public:
  Arithmetic(ir::Builder& builder, int table, std::vector<Value> scales)
      : builder_(builder), table_(table), scales_(std::move(scales)) {}

  Reader through(std::span<const Map> maps, Reader source) const;
  /// The same, for an element at hand and maps that read no other.
  Number through(std::span<const Map> maps, const Output& output) const;

  std::vector<Output> run(const Step& step, Value item, const Reader& source, const Subsequence& part) const;

 private:
  Number table_at(Value index) const;
  Number mapped(const Map& map, const Position& at, const Reader& source) const;
  std::vector<Output> run_unrolled(const Step& step, Value item, const Reader& source, const Subsequence& part) const;
  std::vector<Output> run_loop(const Step& step, Value item, const Reader& source, const Subsequence& part) const;
  Number twiddle(const Subsequence& part, Value index) const;

  ir::Builder& builder_;
  int table_;
  std::vector<Value> scales_;
};

}  // namespace isobit::fft
