#pragma once

#include "lang/analyze/counters.h"
#include "lang/lower/arrays.h"

namespace isobit::lang {

/// A launch's accesses to its counters. The element of a visit stays in a register. A rehearsal starts it from the
/// array and notes the outcome, and later launches start it from what the scan has found.
class Visits {
 public:
  Visits(Frame& frame, Arrays& arrays);

  /// Starts the iterations whose numbers `arrays` has. A mask is absent if all lanes are on.
  void begin(ir::Value mask);
  void access(Id id, ir::Value mask);

 private:
  struct Visit {
    /// Its place in the order of the serial loop, which is also its place in the buffers.
    ir::Variable number;
    ir::Variable is_open;
    ir::Variable old;
    ir::Variable element;
  };

  bool is_rehearsed(int array) const;
  ir::Value lanes_of(ir::Value mask) const;
  ir::Value first_number(const Counter& counter, ir::Value on);
  void open(const Counter& counter, Id access, ir::Value on);
  void note_outcome(const Counter& counter, ir::Value on, bool has_changed);
  void put(BufferKind kind, int array, DType dtype, ir::Value value, ir::Value on);

  Frame& frame_;
  Arrays& arrays_;
  std::map<int, Counter> counters_;
  std::map<int, Visit> visits_;
};

}  // namespace isobit::lang
