#include "ops/linalg/spectral/merge.h"

namespace isobit::ops::spectral {
namespace {

struct Pole {
  Value slot;
  Value value;
  Value weight;
  Value first;
  Value last;

  block::Fields fields() const { return {slot, value, weight, first, last}; }
  static Pole of(const block::Fields& fields) { return {fields[0], fields[1], fields[2], fields[3], fields[4]}; }
};

Pole choose_pole(Value condition, const Pole& a, const Pole& b) {
  return Pole::of(block::per_field([&](Value x, Value y) { return select(condition, x, y); }, a.fields(), b.fields()));
}

/// Goes through the poles in ascending order. It holds the latest that has weight, until the next shows whether it is
/// far enough away.
class Deflation {
 public:
  Deflation(const MergeBlock& block, int band)
      : block_(block),
        builder_(block.builder),
        tolerance_(epsilon_of(block.level.dtype)),
        head_(slot_of(block.zero())),
        survivors_(block.zero()),
        deflated_(block.zero()),
        total_weight_(block.real(0)) {
    const Value joint = 2 * block.matrix * block.matrix_size + block.start + block.half - 1;
    const Value diagonal = builder_.load({band, joint});
    const Value beside = builder_.load({band, joint + block.matrix_size});
    const Value greatest = block.load(Real::value, slot_of(block.size - 1));
    const Value other = block.is_singular() ? diagonal : block.load(Real::value, head_);
    scale_ = unit_scale(max(max(block.is_singular() ? greatest : abs(greatest), abs(other)), abs(beside)));
    left_factor_ = block.is_singular() ? diagonal * scale_ : sqrt(abs(beside) * scale_);
    right_factor_ = block.is_singular() ? beside * scale_ : select(beside < 0, -left_factor_, left_factor_);
  }

  void run() const {
    const block::FieldsVariable held(pole_at(head_).fields());
    const ir::Variable holds(builder_.constant({bool_}, block_.is_singular()));
    builder_.for_range(block_.is_singular() ? 1 : 0, block_.size, 1, [&](Value rank) {
      const Pole next = pole_at(slot_of(rank));
      const Value effect = block_.is_singular() ? next.weight : next.weight * left_factor_;
      const auto hold = [&] {
        builder_.if_then(holds.get(), [&] { meet_next(held, next); }, [&] { held.set(next.fields()); });
        holds.set(true);
      };
      builder_.if_then(
          abs(effect) <= tolerance_, [&] { deflate(next, block_.real(1), block_.real(0), next.slot); }, hold);
    });
    builder_.if_then(holds.get(), [&] { release(Pole::of(held.get())); });
    finish();
  }

 private:
  Value slot_of(Value rank) const { return block_.load(Whole::order, rank); }
  Value is_head(const Pole& pole) const {
    return block_.is_singular() ? pole.slot == head_ : builder_.constant({bool_}, false);
  }

  Pole pole_at(Value slot) const {
    const Value is_left = slot < block_.half;
    const Value value = block_.load(Real::value, slot);
    const Value first = block_.load(Real::first, slot);
    const Value last = block_.load(Real::last, slot);
    return {slot, (block_.is_singular() ? max(value, 0) : value) * scale_,
            select(is_left, last * left_factor_, first * right_factor_), select(is_left, first, 0),
            select(is_left, 0, last)};
  }

  /// A rotation can give one of two poles all their weight, if what it puts off the diagonal is negligible. The head
  /// has no row of its own to rotate, and stays.
  void meet_next(const block::FieldsVariable& held, const Pole& next) const {
    const Pole before = Pole::of(held.get());
    const Value at_head = is_head(before);
    const Pole kept = choose_pole(at_head, before, next);
    const Pole dropped = choose_pole(at_head, next, before);
    const Value length = sqrt(fma(kept.weight, kept.weight, dropped.weight * dropped.weight));
    const Value weight = select(kept.weight < 0, -length, length);
    const Value c = kept.weight / weight;
    const Value s = dropped.weight / weight;
    const Value gap = next.value - before.value;
    const auto rotate = [&] {
      const Value shift = gap * s * s;
      deflate({dropped.slot, select(at_head, gap * c, dropped.value + shift), weight.like(0),
               fma(c, dropped.first, -s * kept.first), fma(c, dropped.last, -s * kept.last)},
              c, s, kept.slot);
      held.set({kept.slot, select(at_head, 0, kept.value - shift), weight, fma(c, kept.first, s * dropped.first),
                fma(c, kept.last, s * dropped.last)});
    };
    builder_.if_then(abs(gap * s * select(at_head, 1, c)) <= tolerance_, rotate, [&] {
      survive(before);
      held.set(next.fields());
    });
  }

  /// If the head is alone, its weight is a singular value but for the sign, which goes to the right vector.
  void release(const Pole& pole) const {
    if (!block_.is_singular()) return survive(pole);
    const auto deflate_head = [&] {
      const Value sign = select(pole.weight < 0, block_.real(-1), 1);
      deflate({pole.slot, abs(pole.weight), pole.weight, pole.first * sign, pole.last * sign}, sign, block_.real(0),
              head_);
    };
    builder_.if_then(is_head(pole), deflate_head, [&] { survive(pole); });
  }

  void store_pole(Value at, const Pole& pole, Value value) const {
    block_.store(Whole::source, at, pole.slot);
    block_.store(Real::pole, at, value);
    block_.store(Real::pole_first, at, pole.first);
    block_.store(Real::pole_last, at, pole.last);
  }

  void survive(const Pole& pole) const {
    // The head cannot be deflated, so it gets the least weight that a survivor may have.
    const Value weight = select(is_head(pole) & (abs(pole.weight) < tolerance_), tolerance_, pole.weight);
    store_pole(survivors_.get(), pole, pole.value);
    block_.store(Real::weight, survivors_.get(), weight);
    total_weight_.set(fma(weight, weight, total_weight_.get()));
    survivors_.set(survivors_.get() + 1);
  }

  void deflate(const Pole& pole, Value cosine, Value sine, Value partner) const {
    const Value at = block_.size - 1 - deflated_.get();
    Value value = pole.value / scale_;
    if (block_.is_singular()) value = select((block_.load(Real::value, pole.slot) < 0) & !is_head(pole), -1, value);
    store_pole(at, pole, value);
    block_.store(Whole::partner, at, partner);
    block_.store(Real::cosine, at, cosine);
    block_.store(Real::sine, at, sine);
    deflated_.set(deflated_.get() + 1);
  }

  /// The deflated poles are values already, and take the slots after the survivors'.
  void finish() const {
    builder_.for_range(0, deflated_.get(), 1, [&](Value number) {
      const auto move = [&](Real from, Real to) {
        block_.store(to, survivors_.get() + number, block_.load(from, block_.size - 1 - number));
      };
      move(Real::pole, Real::value);
      move(Real::pole_first, Real::first);
      move(Real::pole_last, Real::last);
    });
    block_.store(Whole::survivors, block_.zero(), survivors_.get());
    block_.store(Real::scale, block_.zero(), scale_);
    block_.store(Real::total_weight, block_.zero(), total_weight_.get());
  }

  const MergeBlock& block_;
  KernelBuilder& builder_;
  double tolerance_;
  /// The slot of the least value.
  Value head_;
  ir::Variable survivors_;
  ir::Variable deflated_;
  ir::Variable total_weight_;
  Value scale_;
  /// The weights are these times the last elements of the left half's vectors, and the first of the right half's.
  Value left_factor_;
  Value right_factor_;
};

}  // namespace

void rank_values(const MergeBlock& block) {
  KernelBuilder& builder = block.builder;
  const Value own = block.load_own(Real::value, block.size);
  const Value slots = block.own_slots();
  const ir::Variable rank(block.real(0));
  builder.for_range(0, block.size, 1, [&](Value other) {
    const Value value = block.load(Real::value, other);
    const Value is_before = (value < own) | ((value == own) & (block.as_real(other) < slots));
    rank.set(rank.get() + select(is_before, block.real(1), 0));
  });
  const Value place = block.place(Whole::order, convert(convert(rank.get(), int32), int64));
  builder.store({block.level.wholes, place, {}, slots < block.as_real(block.size)}, convert(slots, int32));
}

void deflate_poles(const MergeBlock& block, int band) { Deflation(block, band).run(); }

}  // namespace isobit::ops::spectral
