#pragma once

#include <map>

#include "block/pipeline.h"
#include "lang/lower/arrays.h"

namespace isobit::lang {

/// Lowers the loops that do nothing but load tiles and add their products to variables, as the loop over k of a matmul
/// does. Their tiles skip the registers: a block::Pipeline copies them to shared memory some trips ahead, and the
/// accumulators stay in the matrix unit until the loop ends.
class DotLoops {
 public:
  /// The registers of each tile variable.
  using Places = std::map<Id, std::vector<block::FieldsVariable>>;

  DotLoops(Frame& frame, Arrays& arrays) : frame_(frame), program_(frame.program), arrays_(arrays) {}

  /// Returns false, and builds nothing, unless the loop `id` is of that kind and its stages fit.
  bool run(Id id, const block::Group& group, const Places& places);

 private:
  struct Operand {
    Id load;
    /// The axis of the loaded tile that k runs along.
    int k_axis;
    block::SharedLayout layout;
  };
  struct Product {
    Id variable;
    Id dot;
    block::MmaPlan plan;
    /// The numbers of its operands.
    std::array<int, 2> operands;
  };
  struct Loop {
    Id id;
    /// The values of k in one trip.
    int depth = 0;
    std::vector<Operand> operands{};
    std::vector<Product> products{};
  };

  bool recognize(Loop& loop) const;
  bool add_product(Loop& loop, const Statement& write) const;
  /// Returns the operand's number, or -1 if it is no tile that can be copied as it lies.
  int add_operand(Loop& loop, Id tile, int which, const block::MmaPlan& plan) const;
  bool can_copy(Id load) const;
  int spare_bytes(Id loop) const;
  ir::Address locate(const Loop& loop, const Operand& operand, ir::Value i, ir::Value k, ir::Value first) const;

  Frame& frame_;
  const Program& program_;
  Arrays& arrays_;
  /// What the stages of earlier loops have taken.
  int used_bytes_ = 0;
};

}  // namespace isobit::lang
