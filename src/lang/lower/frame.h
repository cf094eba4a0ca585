#pragma once

#include "lang/analyze/liveness.h"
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

  /// Those that the launch computes, of a phase that is a parallel loop.
  std::vector<Id> totals() const;

  /// Each is declared where it is first asked for.
  ir::Value word(Word word, DType dtype);
  int memory(Port::Source source, int number, DType dtype, bool is_written);

  /// The dtype that holds a statement's value: int32 for a narrow one.
  DType held_dtype(Id id) const { return variant.notes[id].is_narrow ? int32 : program[id].dtype; }
  /// Builds an `apply` statement, on a number or on some elements of a tile.
  Number apply(Id id, std::vector<Number> operands) const;

  /// Integers that go up by one from lane to lane, if `holds` does or is absent.
  struct Run {
    ir::Value first;
    ir::Value holds{};
    /// The ops since the last one that always holds.
    int depth = 0;
  };
  const Run& run_of(Id id) const { return runs_[id]; }
  void set_run(Id id, Run run) { runs_[id] = run; }

  /// A scalar if it is the same in all lanes. The vector of a run is built only here, where it is needed.
  Number get(Id id);
  ir::Value get(Id id, DType dtype) { return convert(get(id).real, dtype); }
  void set(Id id, const Number& value) { values_[id] = value; }
  /// Computes a number's `apply` statement.
  void compute(Id id);

  /// One element of a cell or of leaves.
  void store(Port::Source source, Id id, ir::Value element, const Number& value, ir::Value guard = {});

 private:
  Number from_outside(Id id);
  Run continue_run(Id id);
  Number apply_to_numbers(Id id);

  std::vector<Word> words_;
  std::vector<Port> ports_;
  std::vector<int> port_memories_;
  std::vector<Number> values_;
  std::vector<Run> runs_;
};

}  // namespace isobit::lang
