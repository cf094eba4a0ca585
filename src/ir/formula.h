#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/ir.h"

namespace isobit::ir {

/// A kernel that touches no memory and treats all its lanes alike, so that it means the same at any number of lanes.
/// It runs on `compute_lanes`, as in the interpreter, but a run allocates nothing and checks nothing.
class Formula {
 public:
  /// The inputs are the kernel's arguments, which here have a value for each lane. Gives nothing for any other kernel.
  static std::optional<Formula> of(const Kernel& kernel, std::span<const Id> outputs);

  /// A run has three steps: choose the number of lanes, fill in the inputs, and call `run`. Each lane of a value is a
  /// word, as `extend` makes it.
  void set_lanes(int lanes) {
    lanes_ = lanes;
    if (lanes > room_) make_room();
  }
  uint64_t* input(int number) { return value(number); }
  void run();
  const uint64_t* output(int number) { return value(outputs_[number]); }

 private:
  /// It names registers. `write` stands for any copy, and `else_` for any jump.
  struct Step {
    Opcode op;
    DType source = bool_;
    DType result = bool_;
    /// For a jump or a branch, it is the number of a step.
    int out = 0;
    std::array<int, 3> operands{};
  };
  class Translator;

  uint64_t* value(int number) { return registers_.data() + static_cast<std::ptrdiff_t>(number) * room_; }
  void make_room();

  std::vector<Step> steps_;
  /// The word that each register starts with.
  std::vector<uint64_t> constants_;
  std::vector<int> outputs_;
  std::vector<uint64_t> registers_;
  int lanes_ = 0;
  /// The lanes that each register has room for.
  int room_ = 0;
};

}  // namespace isobit::ir
