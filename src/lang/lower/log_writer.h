#pragma once

#include <optional>

#include "block/scratch.h"
#include "lang/lower/frame.h"

namespace isobit::lang {

/// Appends the changes of a thread's iterations to the log of one array.
class LogWriter {
 public:
  LogWriter(Frame& frame, int array);

  /// Starts on the iterations of these numbers. Those where `exist` is false make no change.
  void begin(ir::Value iteration, ir::Value exist);
  /// Appends a value for the element at a row-major position, in each lane where `on` holds or is absent.
  void append(ir::Value position, const Number& value, ir::Value on);
  /// This is all that a launch which counts does in its place.
  void skip(ir::Value on);
  /// Writes some neighbouring elements of a program's tile, from its row-major position `place`, if `guard` holds.
  /// `positions` are theirs in the array's buffer: one for each, or only the first if they lie in one row of the log.
  void put(ir::Value place, ir::Value positions, const Number& values, ir::Value on, ir::Value guard);
  /// Moves past a whole tile.
  void advance(int64_t elements) { used_->set(used_->get() + elements); }
  int width() const { return form_.width; }
  /// Ends those iterations. If the log is staged, every thread of the group must come here.
  void end(ir::Value stores);

 private:
  void unstage(const block::Scratch& staging, BufferKind kind, DType dtype, int each);

  Frame& frame_;
  int array_;
  LogForm form_;
  DType dtype_;
  ir::Value iteration_;
  ir::Value exist_;
  /// The first entry of each iteration.
  ir::Value start_;
  /// The values that each iteration has appended.
  std::optional<ir::Variable> used_;
  std::optional<block::Scratch> staged_keys_;
  std::optional<block::Scratch> staged_values_;
};

/// The shared memory that staging takes for each thread.
int staged_bytes(const LogForm& form, DType dtype);

}  // namespace isobit::lang
