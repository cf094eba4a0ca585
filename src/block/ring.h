#pragma once

#include "block/fields.h"

namespace isobit::block {

/// Stages of shared memory that one role fills and another uses, each in turn. Two mbarriers guard each stage.
class Ring {
 public:
  /// A stage is full when `fillers` threads have arrived, and free again when `users` have.
  Ring(ir::Builder& builder, int stages, int fillers, int users)
      : builder_(builder), stages_(stages), full_(declare(fillers)), free_(declare(users)) {}

  /// The mbarriers that the two roles arrive at, in the threads where `guard` holds.
  ir::Address full(Value stage, Value guard = {}) const { return {full_, stage, {}, guard}; }
  ir::Address free(Value stage, Value guard = {}) const { return {free_, stage, {}, guard}; }

  /// One role's place in the ring.
  class Cursor {
   public:
    explicit Cursor(const Ring& ring) : ring_(ring), stage_(ring.builder_.constant({int32}, 0)), lap_(stage_.get()) {}

    /// Each waits for the next stage, and returns its number.
    Value next_free() const { return next(ring_.free_, 1); }
    Value next_full() const { return next(ring_.full_, 0); }

   private:
    Value next(int mbarriers, int laps_behind) const {
      const Value stage = stage_.get();
      ring_.builder_.await({mbarriers, stage}, lap_.get() ^ laps_behind);
      const Value is_last = stage == ring_.stages_ - 1;
      stage_.set(select(is_last, 0, stage + 1));
      lap_.set(select(is_last, lap_.get() ^ 1, lap_.get()));
      return stage;
    }

    const Ring& ring_;
    ir::Variable stage_;
    /// The parity of the number of times that it has gone round.
    ir::Variable lap_;
  };

 private:
  int declare(int arrivals) const {
    return builder_.declare(
        {.space = ir::Memory::Space::shared, .dtype = uint64, .size = stages_, .arrivals = arrivals});
  }

  ir::Builder& builder_;
  int stages_;
  int full_;
  int free_;
};

}  // namespace isobit::block
