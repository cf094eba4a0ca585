#pragma once

#include "base/target.h"
#include "block/fields.h"
#include "layout/placement.h"

namespace isobit::block {

using layout::Placement;
using layout::Vector;
using layout::Vectors;

/// A number that is a linear function of the thread's own.
struct ThreadBits {
  Value value;
  /// The bits of it that any thread has set.
  Vector support;

  /// The XOR with a constant. Where that is a sum, compilers fold it into an address.
  Value flipped(Vector bits) const { return (value ^ (bits & support)) + (bits & ~support); }
};

/// The XOR of the vectors whose bits are set in an unsigned number, as `dtype`.
ThreadBits combination(Value number, const Vectors& vectors, DType dtype);

/// The threads that hold a GPU's tiles, and the memory that they share.
class Group {
 public:
  /// Only threads of one warp exchange values. With a `warp_size` of 1, all values go through shared memory.
  /// `thread` stands in for the thread's number, if it is given.
  Group(ir::Builder& builder, int warp_size, Value thread = {})
      : builder_(builder), warp_size_(warp_size), thread_(thread) {}

  ir::Builder& builder() const { return builder_; }
  bool is_lane(int thread_bit) const { return (1 << thread_bit) < warp_size_; }

  /// The XOR of the vectors whose bits are set in this thread's number.
  ThreadBits combination(const Vectors& threads, DType dtype = int32) const {
    return block::combination(
        thread_.exists() ? convert(thread_, bits_dtype(dtype)) : builder_.thread_id(bits_dtype(dtype)), threads, dtype);
  }
  /// The index along an axis of the element in each register.
  std::vector<Value> indices(const Placement& placement, int axis, DType dtype = int32) const;
  /// Whether no earlier thread holds the same elements. No value if that is true of all.
  Value is_first_holder(const Placement& placement) const;

  /// Where `bytes` of shared memory start that no thread is using. Earlier ones may be lost.
  /// Panels start at 0 and make the memory dynamic, which aligns it and lets it pass `plain_shared_bytes`.
  int reserve(int bytes, bool for_panels = false);
  /// Call it where control flow joins, since any of the shared memory may still be in use there.
  void forget_reservations() { reserved_ = plain_shared_bytes; }
  /// The number of that memory, whose dtype is uint8.
  int shared_memory() const { return memory_; }

 private:
  ir::Builder& builder_;
  int warp_size_;
  Value thread_;
  int memory_ = -1;
  int reserved_ = 0;
};

/// Whether both conditions hold. One that is absent counts as true.
inline Value both(Value a, Value b) { return !a.exists() ? b : !b.exists() ? a : a & b; }

}  // namespace isobit::block
