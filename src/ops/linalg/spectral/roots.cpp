#include "ops/linalg/spectral/merge.h"

// Each lane has one root of a merge, or one weight, and goes through all the poles for it.
namespace isobit::ops::spectral {
namespace {

/// A root usually takes about 4. At worst, each step halves the interval that holds it.
constexpr int most_root_steps = 200;

/// The terms of the poles on one side of a root.
struct SideSums {
  Value total;
  /// The value of one term, at the nearest of those poles, that has the same slope as all.
  Value tangent;
};

/// Root j lies between poles j and j + 1, and the last one past all poles.
class RootSearch {
 public:
  RootSearch(const MergeBlock& block, Value count)
      : block_(block),
        count_(count),
        roots_(block.own_slots()),
        is_last_(roots_ >= block.as_real(count - 1)),
        left_(block.load_own(Real::pole, count)),
        right_(block.load_own(Real::pole, count, 1)),
        span_(select(is_last_, 2 * block.load(Real::total_weight, block.zero()), block.gap(right_, left_))),
        origin_(left_),
        offset_(span_ * 0.5),
        low_(block.real(0)),
        high_(span_),
        is_done_(roots_ >= block.as_real(count)) {}

  void run() const {
    const ir::Variable steps(block_.zero());
    const auto goes_on = [&] { return any(!is_done_.get()) & (steps.get() < most_root_steps); };
    block_.builder.while_loop(goes_on, [&] {
      step(steps.get() == 0);
      steps.set(steps.get() + 1);
    });
    block_.store_own(Real::origin, count_, origin_.get());
    block_.store_own(Real::offset, count_, offset_.get());
  }

 private:
  Value distance(Value pole) const { return block_.gap(pole, origin_.get()) - offset_.get(); }

  /// The far poles come first, since their terms are the smaller.
  SideSums sum_side(bool is_left) const {
    const Value nearest = distance(is_left ? left_ : right_);
    const ir::Variable total(block_.real(0));
    const ir::Variable tangent(block_.real(0));
    const auto add = [&](Value pole) {
      Value inverse = 1 / distance(block_.load(Real::pole, pole));
      const Value number = block_.as_real(pole);
      if (block_.level.lanes > 1) inverse = select(is_left ? number <= roots_ : number > roots_, inverse, 0);
      const Value weight = block_.load(Real::weight, pole);
      const Value term = weight * weight * inverse;
      total.set(total.get() + term);
      tangent.set(fma(term, nearest * inverse, tangent.get()));
    };
    if (is_left) {
      block_.builder.for_range(0, min(block_.slot + block_.level.lanes, count_), 1, add);
    } else {
      block_.downward(block_.slot + 1, count_, add);
    }
    return {total.get(), tangent.get()};
  }

  /// Solves c - near / t + far (1 - share) / (1 - share t) = 0, which is `f` at t = 1. That stands for the function at
  /// t times the offset, with the tangents for both sides. The offset is `share` of the way to the far pole.
  static Value solve_tangents(Value f, Value near, Value far, Value share) {
    const Value c = f + near - far;
    const Value a = near * share;
    const Value b = far * (1 - share);
    const Value middle = c + b + a;
    const Value difference = c + b - a;
    const Value root = sqrt(fma(difference, difference, 4 * a * b));
    return select(middle > 0, 2 * near, middle - root) / select(middle > 0, middle + root, 2 * c * share);
  }

  void step(Value is_first) const {
    const double epsilon = epsilon_of(block_.level.dtype);
    const SideSums left = sum_side(true);
    const SideSums right = sum_side(false);
    const Value f = 1 + left.total + right.total;
    // The first try is halfway, and shows which pole is nearer.
    const Value from_right = select(is_first, (f < 0) & !is_last_, offset_.get() < 0);
    const Value excess = select(from_right, -f, f);
    const Value x = abs(offset_.get());
    const Value low = select(excess > 0, low_.get(), x);
    const Value high = select(excess > 0, x, high_.get());
    const Value factor =
        solve_tangents(excess, select(from_right, right.tangent, -left.tangent),
                       select(from_right, -left.tangent, right.tangent), select(is_last_, 0, x / span_));
    const Value proposed = x * factor;
    // Convergence is quadratic, so a step this short leaves only rounding errors.
    const Value is_final = abs(factor - 1) <= std::ldexp(1.0, -fraction_bits(block_.level.dtype) / 2 - 2);
    const Value is_settled =
        (abs(f) <= (1 + right.total - left.total) * epsilon) | (high - low <= high * (2 * epsilon));
    const Value safe = select((proposed > low) & (proposed < high), proposed, (low + high) * 0.5);
    const Value next = select(is_done_.get(), x, select(is_final, proposed, select(is_settled, x, safe)));
    origin_.set(select(from_right, right_, left_));
    offset_.set(select(from_right, -next, next));
    low_.set(low);
    high_.set(high);
    is_done_.set(is_done_.get() | is_final | is_settled);
  }

  const MergeBlock& block_;
  Value count_;
  Value roots_;
  Value is_last_;
  /// The poles on each side, and a length from the left one within which the root lies.
  Value left_;
  Value right_;
  Value span_;
  ir::Variable origin_;
  ir::Variable offset_;
  /// The root's distance from the origin lies between these.
  ir::Variable low_;
  ir::Variable high_;
  ir::Variable is_done_;
};

/// The right or the left vectors of a thread's slots, which are columns.
class MergeVectors {
 public:
  MergeVectors(const MergeBlock& block, bool is_left)
      : block_(block),
        is_left_(is_left),
        count_(block.load(Whole::survivors, block.zero())),
        origin_(block.load_own(Real::origin, count_)),
        offset_(block.load_own(Real::offset, count_)) {
    const ir::Variable squares(block.real(0));
    const ir::Variable first(block.real(0));
    const ir::Variable last(block.real(0));
    block.builder.for_range(0, select(block.slot < count_, count_, 0), 1, [&](Value pole) {
      const Value x = element(pole);
      squares.set(fma(x, x, squares.get()));
      if (is_left) return;
      first.set(fma(x, block.load(Real::pole_first, pole), first.get()));
      last.set(fma(x, block.load(Real::pole_last, pole), last.get()));
    });
    norm_inverse_ = 1 / sqrt(squares.get());
    if (is_left) return;
    const Value root = block.is_singular() ? sqrt(fma(origin_, origin_, offset_)) : origin_ + offset_;
    block.store_own(Real::value, count_, root / block.load(Real::scale, block.zero()));
    block.store_own(Real::first, count_, first.get() * norm_inverse_);
    block.store_own(Real::last, count_, last.get() * norm_inverse_);
  }

  void store(const orthogonal::StackArgument& stack) const {
    const orthogonal::MatrixAccess vectors(block_.builder, stack, block_.level.dtype, block_.matrix);
    const Value inside = block_.size - block_.slot;
    const auto store_row = [&](Value row, Value x) { vectors.store(block_.start + row, block_.slot, {x}, inside); };
    const Value slots = block_.own_slots();
    block_.builder.for_range(0, count_, 1, [&](Value pole) {
      store_row(block_.load(Whole::source, pole),
                select(slots < block_.as_real(count_), element(pole) * norm_inverse_, 0));
    });
    // The rotations are undone from the latest back.
    const Value head = block_.load(Whole::order, block_.zero());
    block_.builder.for_range(count_, block_.size, 1, [&](Value pole) {
      const Value source = block_.load(Whole::source, pole);
      const Value partner = block_.load(Whole::partner, pole);
      const Value own = select(slots == block_.as_real(count_ + block_.size - 1 - pole), block_.real(1), 0);
      const Value c =
          is_left_ ? select(partner == head, 1, block_.load(Real::cosine, pole)) : block_.load(Real::cosine, pole);
      const Value s =
          is_left_ ? select(partner == head, 0, block_.load(Real::sine, pole)) : block_.load(Real::sine, pole);
      const auto rotate = [&] {
        const Value kept = vectors.load(block_.start + partner, block_.slot, inside, block_.level.lanes).real;
        store_row(partner, fma(c, kept, -s * own));
        store_row(source, fma(s, kept, c * own));
      };
      block_.builder.if_then(s != 0, rotate, [&] { store_row(source, c * own); });
    });
  }

 private:
  /// Before the vector is normalised. The offset keeps a right one's squares in range.
  Value element(Value pole) const {
    const Value value = block_.load(Real::pole, pole);
    const Value weight = block_.load(Real::fitted_weight, pole);
    const Value distance = block_.gap(value, origin_) - offset_;
    return is_left_ ? select(pole == 0, -1, value * weight / distance) : weight * (abs(offset_) / distance);
  }

  const MergeBlock& block_;
  bool is_left_;
  Value count_;
  Value origin_;
  Value offset_;
  Value norm_inverse_;
};

}  // namespace

void find_roots(const MergeBlock& block) {
  const Value count = block.load(Whole::survivors, block.zero());
  block.builder.if_then(block.slot < count, [&] { RootSearch(block, count).run(); });
}

void fit_weights(const MergeBlock& block) {
  const Value count = block.load(Whole::survivors, block.zero());
  block.builder.if_then(block.slot < count, [&] {
    const Value own = block.load_own(Real::pole, count);
    const Value slots = block.own_slots();
    const auto distance = [&](Value root) {
      return block.load(Real::offset, root) - block.gap(own, block.load(Real::origin, root));
    };
    // Each root but the last is paired with the pole beyond it, so that each ratio lies between 0 and 1.
    const ir::Variable square(distance(count - 1));
    block.builder.for_range(0, count - 1, 1, [&](Value root) {
      const Value beyond =
          select(block.as_real(root) < slots, block.load(Real::pole, root), block.load(Real::pole, root + 1));
      square.set(square.get() * (distance(root) / block.gap(beyond, own)));
    });
    const Value size = sqrt(square.get());
    block.store_own(Real::fitted_weight, count, select(block.load_own(Real::weight, count) < 0, -size, size));
  });
}

void form_vectors(const MergeBlock& block, const orthogonal::StackArgument& right,
                  const orthogonal::StackArgument& left) {
  const MergeVectors right_vectors(block, false);
  if (right.exists()) right_vectors.store(right);
  if (left.exists()) MergeVectors(block, true).store(left);
}

}  // namespace isobit::ops::spectral
