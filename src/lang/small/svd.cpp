#include <cmath>

#include "lang/small/matrices.h"

// One-sided Jacobi rotations make the columns of B = X V orthogonal. The columns are sorted by length, and rotations of
// the rows then leave a diagonal. Only rotations build U and V, so they are orthogonal whatever the rank.
namespace isobit::lang {
namespace {

/// Three or four sweeps are usual. The rest cost one comparison each.
constexpr int most_sweeps = 8;

Value chain_of_products(const Column& a, const Column& b) {
  Value total = a[0] * b[0];
  for (int i = 1; i < length(a); ++i) total = fma(a[i], b[i], total);
  return total;
}

struct PlaneRotation {
  /// The rotation that takes (x, y) to the positive x axis. Where the squares could underflow, it is the identity.
  static PlaneRotation onto_axis(const Value& x, const Value& y) {
    const Value squares = fma(x, x, y * y);
    const Value is_tiny = squares < std::ldexp(64.0, 1 - exponent_bias(x.dtype()));
    const Value scale = 1 / sqrt(where(is_tiny, 1, squares));
    return {where(is_tiny, 1, x * scale), where(is_tiny, 0, y * scale)};
  }

  void turn(Value& x, Value& y) const {
    const Value first = fma(cosine, x, sine * y);
    y = fma(cosine, y, -(sine * x));
    x = first;
  }
  void turn(Column& x, Column& y) const {
    for (int i = 0; i < length(x); ++i) turn(x[i], y[i]);
  }

  Value cosine;
  Value sine;
};

/// The products of two columns with themselves and each other.
struct Gram {
  Gram(const Column& p, const Column& q)
      : first(chain_of_products(p, p)), second(chain_of_products(q, q)), mixed(chain_of_products(p, q)) {}

  /// The smaller of the rotations that make the columns orthogonal.
  PlaneRotation rotation() const {
    const Value gap = first - second;
    const Value twice = mixed + mixed;
    const Value radius = sqrt(fma(gap, gap, twice * twice));
    const Value along = abs(gap) + radius;
    return PlaneRotation::onto_axis(along, where(gap < 0, -twice, twice));
  }

  Value first;
  Value second;
  Value mixed;
};

class SmallJacobi {
 public:
  /// The greatest element of `b` is near 1.
  SmallJacobi(Columns b, const Columns& identity) : b_(std::move(b)), u_(identity), v_(identity), side_(length(b_)) {
    side_ == 2 ? rotate_once() : sweep();
    sort_columns();
    for (int k = 0; k < side_; ++k) {
      for (int i = k + 1; i < side_; ++i) clear(i, k);
    }
  }

  SmallSvd factors() {
    Column values;
    for (int k = 0; k < side_; ++k) {
      const Value is_negative = b_[k][k] < 0;
      for (Value& x : u_[k]) x = where(is_negative, -x, x);
      // Rounding can put two nearly equal values out of order.
      values.push_back(k == 0 ? abs(b_[k][k]) : minimum(abs(b_[k][k]), values.back()));
    }
    return {matrix_of(u_), SmallArray(Shape{side_}, values), matrix_transpose(matrix_of(v_))};
  }

 private:
  void rotate_once() {
    const PlaneRotation rotation = Gram(b_[0], b_[1]).rotation();
    rotation.turn(b_[0], b_[1]);
    rotation.turn(v_[0], v_[1]);
  }

  // The loop has a fixed count and no `break`, so that the length of a log beside it stays known.
  void sweep() {
    const Column all = matrix_of(b_).elements();
    const Value tolerance = chain_of_products(all, all) * std::ldexp(1.0, -2 * fraction_bits(all[0].dtype()));
    std::deque<SmallVariable> b;
    std::deque<SmallVariable> v;
    for (int k = 0; k < side_; ++k) {
      b.emplace_back(SmallArray(Shape{side_}, b_[k]));
      v.emplace_back(SmallArray(Shape{side_}, v_[k]));
    }
    Variable has_turned(true);
    const auto rotate = [&](int p, int q) {
      const Column first = b[p].get().elements();
      const Gram gram(first, b[q].get().elements());
      const Value bound = tolerance * maximum(gram.first, gram.second);
      if_then(square(gram.mixed) > bound, [&] {
        const PlaneRotation rotation = gram.rotation();
        turn_variables(rotation, b[p], b[q]);
        turn_variables(rotation, v[p], v[q]);
        has_turned = true;
      });
    };
    serial_for(most_sweeps, [&](const Value& /*sweep*/) {
      if_then(has_turned, [&] {
        has_turned = false;
        for (const auto& [p, q] : {std::pair(0, 1), {0, 2}, {1, 2}}) rotate(p, q);
      });
    });
    for (int k = 0; k < side_; ++k) {
      b_[k] = b[k].get().elements();
      v_[k] = v[k].get().elements();
    }
  }

  void turn_variables(const PlaneRotation& rotation, SmallVariable& p, SmallVariable& q) const {
    Column x = p.get().elements();
    Column y = q.get().elements();
    rotation.turn(x, y);
    p = SmallArray(Shape{side_}, x);
    q = SmallArray(Shape{side_}, y);
  }

  /// Each exchange negates one column, so V stays a rotation.
  void sort_columns() {
    Column lengths;
    for (const Column& column : b_) lengths.push_back(chain_of_products(column, column));
    for (int p = 0; p < side_; ++p) {
      for (int q = p + 1; q < side_; ++q) {
        const Value exchanges = lengths[p] < lengths[q];
        const auto exchange = [&](Value& x, Value& y, const Value& new_y) {
          x = where(exchanges, y, x);
          y = where(exchanges, new_y, y);
        };
        exchange(lengths[p], lengths[q], Value(lengths[p]));
        for (int i = 0; i < side_; ++i) {
          exchange(b_[p][i], b_[q][i], -b_[p][i]);
          exchange(v_[p][i], v_[q][i], -v_[p][i]);
        }
      }
    }
  }

  /// Rotates rows k and i, so that row i has a zero in column k.
  void clear(int i, int k) {
    const PlaneRotation rotation = PlaneRotation::onto_axis(b_[k][k], b_[k][i]);
    for (int j = k; j < side_; ++j) rotation.turn(b_[j][k], b_[j][i]);
    rotation.turn(u_[k], u_[i]);
  }

  Columns b_;
  Columns u_;
  Columns v_;
  int side_;
};

}  // namespace

SmallSvd svd(const SmallArray& x) {
  const WorkingFloat real("svd", x, x);
  const auto side = static_cast<int>(x.shape()[0]);
  require<linalg::LinAlgError>(side == 2 || side == 3,
                               "svd: in a kernel, it takes 2 x 2 or 3 x 3, not the shape {}; call it on arrays",
                               x.shape());
  const SmallArray given = astype(x, real.dtype());
  const Value largest = max(abs(given));
  // One power of 2 cannot bring a subnormal number near 1.
  const Value is_tiny = largest < 0x1p-64;
  const Value lift = where(is_tiny, astype(Value(0x1p64), real.dtype()), 1);
  const Binade binade(largest * lift);
  const Value zero_or_nan = largest * 0;
  const SmallArray scaled = given * (lift + zero_or_nan) * binade.reciprocal;
  const SmallArray identity = matrix_of(real.identity(side)) + zero_or_nan;
  const auto [u, s, vh] = SmallJacobi(columns_of(scaled), columns_of(identity)).factors();
  const SmallArray lifted = s * binade.unit;
  return {real.result(u), real.result(where(is_tiny, lifted * 0x1p-64, lifted)), real.result(vh)};
}

}  // namespace isobit::lang
