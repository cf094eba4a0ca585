#pragma once

#include "base/immovable.h"
#include "isobit/array.h"

namespace isobit::ops {

/// An op on memory that is shared with other libraries is launched at its call, since they may write that memory next.
/// `Array`'s constructor calls this for each array that depends on such memory, so no op can forget to.
void launch_if_shared(const Array& result);

/// Holds those launches back on this thread, so that a function that is made of several ops can fuse them.
class OneCall : Immovable {
 public:
  OneCall();
  ~OneCall();

  /// Whether `finish` could launch anything.
  bool must_launch(const Array& result) const;
  /// Launches the result if it needs shared memory, unless an outer call will.
  Array finish(Array result) const;

 private:
  bool is_outermost_;
};

}  // namespace isobit::ops
