#include "block/group.h"
#include "ops/linalg/eig/team.h"

// Francis's QR iteration with two shifts. Every thread makes each decision and each reflector for itself.
namespace isobit::ops::orthogonal {
namespace {

class FrancisIteration {
 public:
  FrancisIteration(const EigTeam& team, int lanes)
      : team_(team), builder_(team.builder), h_(team.work), lanes_(lanes), zero_(zero_of(builder_, team.dtype)) {}

  void build() const {
    const ir::Variable bottom(team_.size - 1);
    const ir::Variable sweeps(team_.index(0));
    const auto step = [&] {
      const Value last = bottom.get();
      const Value first = top_of_block(last, sweeps.get());
      meet(builder_);
      team_.alone([&] { h_.store(first, first - 1, zero_, first > 0); });
      const Value has_converged = last - first < 2;
      sweeps.set(select(has_converged, 0, sweeps.get() + 1));
      bottom.set(select(has_converged, first - 1, last));
      sweep(first, select(has_converged, first, last), sweeps.get());
    };
    builder_.while_loop([&] { return (bottom.get() >= 0) & (sweeps.get() < most_sweeps); }, step);
    builder_.if_then(bottom.get() >= 0, [&] { team_.alone([&] { team_.set_scale(zero_.real.like(NAN)); }); });
  }

 private:
  using Triple = std::array<Number, 3>;

  // These count the sweeps since a block last came off the bottom.
  static constexpr int sweeps_between_odd_shifts = 10;
  static constexpr int patient_sweeps = 16;
  static constexpr int most_sweeps = 300;

  Value size_at(Value row, Value column) const { return largest_part(h_.load(row, column)); }

  /// Whether c, in the block (a b; c d) that ends with this row, counts as zero. Above the floor, it must be small
  /// beside its neighbours, and must move d by less than a rounding, as Ahues and Tisseur proposed.
  Value is_negligible(Value row, Value floor) const {
    const Value above = max(row - 1, 0);
    const Number a = h_.load(above, above);
    const Number d = h_.load(row, row);
    const Value c = size_at(row, above);
    const Value rounding = largest_part(d) * team_.epsilon();
    return (c <= floor) | ((c <= (largest_part(a) + largest_part(d)) * team_.epsilon()) &
                           (c * size_at(above, row) <= rounding * (largest_part(a - d) + rounding)));
  }

  /// The first row of the block that ends with `last`, and has no negligible element on its subdiagonal.
  Value top_of_block(Value last, Value sweeps) const {
    const Value floor = select(sweeps < patient_sweeps, zero_.real.like(team_.tiny()), team_.epsilon());
    const ir::Variable top(last);
    builder_.while_loop([&] { return (top.get() > 0) & !is_negligible(top.get(), floor); },
                        [&] { top.set(top.get() - 1); });
    return top.get();
  }

  /// The eigenvalue of the last two rows that is nearer the corner. Now and then another shift breaks a cycle.
  Number shift_for(Value last, Value sweeps) const {
    const Value reach = size_at(last, last - 1) + size_at(last - 1, last - 2);
    const Value side = select(sweeps % (2 * sweeps_between_odd_shifts) == 0, -reach, reach);
    const Number odd = as_complex(h_.load(last, last)) + Number{side * 0.75, reach * 0.5};
    return select_number(sweeps % sweeps_between_odd_shifts == 0, odd, BlockEigenvalues(team_, last - 1).second);
  }

  /// A multiple of the first column of (H - s)(H - t), where t is s, or in a real matrix its conjugate.
  Triple first_column(Value first, const Number& shift) const {
    const auto at = [&](int row, int column) { return as_complex(h_.load(first + row, first + column)); };
    const Number other = is_complex(team_.dtype) ? shift : conjugate(shift);
    const Number corner = at(0, 0) - shift;
    const Value scale = unit_scale(max(largest_part(corner), largest_part(at(1, 0))));
    const Number below = at(1, 0) * scale;
    Triple column{multiply_add(corner * scale, at(0, 0) - other, below * at(0, 1)),
                  below * (corner + (at(1, 1) - other)), below * at(2, 1)};
    for (Number& x : column) x.imag = is_complex(team_.dtype) ? x.imag : Value();
    return column;
  }

  /// Makes a bulge at the top of the block, and chases it off the bottom. A block of one row stays as it is.
  void sweep(Value first, Value last, Value sweeps) const {
    const std::array start{NumberVariable(zero_), NumberVariable(zero_), NumberVariable(zero_)};
    builder_.if_then(first < last, [&] {
      const Triple column = first_column(first, shift_for(last, sweeps));
      for (int i = 0; i < 3; ++i) start[i].set(column[i]);
    });
    meet(builder_);
    builder_.for_range(first, last, 1, [&](Value k) {
      const Value has_bulge = k > first;
      const std::array exists{Value(), Value(), k + 2 <= last};
      Triple x;
      for (int i = 0; i < 3; ++i)
        x[i] = select_number(has_bulge, h_.load(k + i, k - 1, block::both(has_bulge, exists[i])), start[i].get());
      const ReflectorScale scale(max(max(largest_part(x[0]), largest_part(x[1])), largest_part(x[2])));
      for (Number& each : x) each = scale.up(each);
      const Reflector reflector(x[0], add_square(x[2], add_square(x[1], zero_.real)));
      const Triple v{zero_, reflector.element(x[1]), reflector.element(x[2])};

      // The eigenvalues depend on the block alone.
      const Value end = team_.has_vectors ? team_.width : last + 1;
      team_.for_each(k, end, lanes_, [&](Value column) {
        const std::array counts{end - column, end - column, select(exists[2], end - column, 0)};
        Triple y;
        for (int i = 0; i < 3; ++i) y[i] = h_.load(k + i, column, counts[i], lanes_);
        y = reflected(y, conjugate(reflector.tau), v);
        for (int i = 0; i < 3; ++i) h_.store(k + i, column, y[i], counts[i]);
      });
      meet(builder_);
      team_.alone([&] {
        const Triple left{number_like(zero_, scale.down(reflector.beta)), zero_, zero_};
        for (int i = 0; i < 3; ++i) h_.store(k + i, k - 1, left[i], block::both(has_bulge, exists[i]));
      });
      const Triple conjugates{zero_, conjugate(v[1]), conjugate(v[2])};
      team_.for_each(team_.has_vectors ? team_.index(0) : first, min(k + 3, last) + 1, 1, [&](Value row) {
        Triple y;
        for (int i = 0; i < 3; ++i) y[i] = h_.load(row, k + i, exists[i]);
        y = reflected(y, reflector.tau, conjugates);
        for (int i = 0; i < 3; ++i) h_.store(row, k + i, y[i], exists[i]);
      });
      meet(builder_);
    });
  }

  /// y - tau v (vᴴ y), where v starts with a 1 that is not read.
  static Triple reflected(const Triple& y, const Number& tau, const Triple& v) {
    const Number multiple = tau * multiply_add(conjugate(v[2]), y[2], multiply_add(conjugate(v[1]), y[1], y[0]));
    return {y[0] - multiple, multiply_add(-v[1], multiple, y[1]), multiply_add(-v[2], multiple, y[2])};
  }

  const EigTeam& team_;
  KernelBuilder& builder_;
  const Planes& h_;
  int lanes_;
  Number zero_;
};

}  // namespace

void iterate(const EigTeam& team, int lanes) { FrancisIteration(team, lanes).build(); }

}  // namespace isobit::ops::orthogonal
