#pragma once

#include <optional>

#include "block/scratch.h"
#include "lang/lower/frame.h"

namespace isobit::lang {

/// Lets a CPU's serial loop run in vectors, although its iterations change the same elements of an array. It keeps the
/// changes of one vector of iterations in scratch memory, and then makes them one iteration after another.
class DeferredChanges {
 public:
  DeferredChanges(Frame& frame, int array);

  void begin();
  /// Keeps a store or an update of the element at a position in the buffer, in each lane where `on` holds or is absent.
  void append(Id change, ir::Value position, const Number& value, ir::Value on);
  /// Makes the changes of the first `count` lanes.
  void apply(ir::Value count) const;

 private:
  void apply_row(ir::Value position, ir::Value entry, ir::Value lane) const;

  Frame& frame_;
  int array_;
  LogForm form_;
  DType dtype_;
  int lanes_;
  const math::ElementwiseOp* op_ = nullptr;
  /// For each entry and lane, the position of the row's first element, or -1 if the lane has no change there.
  block::Scratch positions_;
  block::Scratch values_;
  std::optional<ir::Variable> used_;
};

}  // namespace isobit::lang
