#pragma once

#include "lang/analyze/role.h"
#include "lang/lower/lower.h"
#include "lang/numbers.h"

namespace isobit::lang {

/// A phase that is being lowered: its kernel's parameters, and the values of its numbers.
class Frame {
 public:
  Frame(const Program& of_program, const Phase& of_phase, const Variant& as_variant);
  Lowered finish();

  const Program& program;
  const Phase& phase;
  const Variant& variant;
  const Liveness liveness;
  ir::Builder builder;

  bool is_gpu() const { return variant.family == Target::Family::gpu; }
  /// Whether anything that matters depends on a statement of the phase.
  bool is_live(Id id) const { return liveness.is_live[id]; }

  /// The totals that the launch computes. The phase must be a parallel loop.
  std::vector<Id> totals() const;

  /// An argument or a buffer is added to the kernel when it is first asked for.
  ir::Value argument(LaunchArgument argument, DType dtype);
  int memory(BufferKind kind, int number, DType dtype, bool is_written);

  /// The dtype that holds a statement's value: int32 for a narrow one, except in a CPU's scalars, which gain nothing.
  DType held_dtype(Id id) const {
    return variant.notes[id].is_narrow && (is_gpu() || variant.lanes > 1) ? int32 : program[id].dtype;
  }
  /// Builds an `apply` statement, on a number or on some elements of a tile.
  Number apply(Id id, std::vector<Number> operands) const;

  /// Integers that go up by one from lane to lane, provided that `holds` is true or absent.
  struct Ramp {
    ir::Value first;
    ir::Value holds{};
    /// The number of ops since the last ramp that holds without a condition.
    int depth = 0;
  };
  const Ramp& ramp_of(Id id) const { return ramps_[id]; }
  void set_ramp(Id id, Ramp ramp) { ramps_[id] = ramp; }

  /// The result is a scalar if it is the same in all lanes. A ramp's vector is built only here, where it is needed.
  Number get(Id id);
  ir::Value get(Id id, DType dtype) { return convert(get(id).real, dtype); }
  void set(Id id, const Number& value) { values_[id] = value; }
  /// Computes a number's `apply` statement.
  void compute(Id id);

  /// Stores one element of a cell, or one leaf of a total.
  void store(BufferKind kind, Id id, ir::Value element, const Number& value, ir::Value guard = {});

 private:
  Number from_outside(Id id);
  Ramp continue_ramp(Id id);
  Number apply_to_numbers(Id id);

  std::vector<LaunchArgument> arguments_;
  std::vector<LaunchBuffer> buffers_;
  std::vector<int> memories_;
  std::vector<Number> values_;
  std::vector<Ramp> ramps_;
};

}  // namespace isobit::lang
