#include "math/floats.h"
#include "ops/linalg/eig/team.h"

// These steps take time in proportion to the elements, so one thread does most of them.
namespace isobit::ops::orthogonal {
namespace {

class Balancer {
 public:
  explicit Balancer(const EigTeam& team)
      : team_(team),
        builder_(team.builder),
        size_(team.size),
        zero_(zero_of(builder_, team.dtype)),
        input_(builder_, team.memories.input, team.dtype, team.matrix),
        first_(team.index(0)),
        end_(size_) {}

  void build() const {
    team_.for_each(team_.index(0), size_, 1, [&](Value i) { count_links(i); });
    meet(builder_);
    team_.alone([&] {
      builder_.while_loop([&] { return isolate_one(); }, [] {});
      equalize();
      sort_and_scale();
    });
    meet(builder_);
    const Value scale = team_.scale();
    builder_.for_range(0, size_, 1, [&](Value row) {
      team_.for_each(team_.index(0), size_, 1, [&](Value column) {
        const Number x = balanced(team_.entry(order_entry, row), team_.entry(order_entry, column));
        team_.work.store(row, column, select_number(is_nan(scale), zero_, x * scale));
        if (team_.has_vectors)
          team_.work.store(row, size_ + column, number_like(zero_, select(row == column, 1, zero_.real)));
      });
    });
  }

 private:
  static constexpr int most_rounds = 100;

  /// 1 for an element off the diagonal that is not zero.
  Value link(Value row, Value column) const {
    return select((row != column) & (largest_part(input_.load(row, column)) != 0), 1, team_.index(0));
  }
  Number balanced(Value row, Value column) const {
    return input_.load(row, column) * team_.two_to(team_.entry(shift_entry, column) - team_.entry(shift_entry, row));
  }
  static Value exponent(Value x) { return convert(math::word_of(abs(x)) >> fraction_bits(x.dtype()), int64); }

  void count_links(Value i) const {
    const ir::Variable in_row(team_.index(0));
    const ir::Variable in_column(team_.index(0));
    builder_.for_range(0, size_, 1, [&](Value other) {
      in_row.set(in_row.get() + link(i, other));
      in_column.set(in_column.get() + link(other, i));
    });
    team_.set_entry(row_links_entry, i, in_row.get());
    team_.set_entry(column_links_entry, i, in_column.get());
    team_.set_entry(unsorted_entry, i, i);
    team_.set_entry(shift_entry, i, team_.index(0));
  }

  /// A row or a column that has only its diagonal element gives an exact eigenvalue. Such a row moves to the bottom,
  /// and such a column to the left, where no later step mixes it with the rest. Returns whether there was one.
  Value isolate_one() const {
    const ir::Variable place(first_.get());
    const auto is_linked = [&] {
      const Value i = team_.entry(unsorted_entry, min(place.get(), size_ - 1));
      return (place.get() < end_.get()) & (team_.entry(row_links_entry, i) > 0) &
             (team_.entry(column_links_entry, i) > 0);
    };
    builder_.while_loop(is_linked, [&] { place.set(place.get() + 1); });
    const Value is_found = place.get() < end_.get();
    builder_.if_then(is_found, [&] {
      const Value i = team_.entry(unsorted_entry, place.get());
      const Value is_last = team_.entry(row_links_entry, i) == 0;
      const Value to = select(is_last, end_.get() - 1, first_.get());
      team_.set_entry(unsorted_entry, place.get(), team_.entry(unsorted_entry, to));
      team_.set_entry(unsorted_entry, to, i);
      end_.set(select(is_last, to, end_.get()));
      first_.set(select(is_last, first_.get(), to + 1));
      builder_.for_range(0, size_, 1, [&](Value other) {
        team_.set_entry(row_links_entry, other, team_.entry(row_links_entry, other) - link(other, i));
        team_.set_entry(column_links_entry, other, team_.entry(column_links_entry, other) - link(i, other));
      });
    });
    return is_found;
  }

  /// The largest parts of row i and of column i.
  std::pair<Value, Value> largest_parts(Value i) const {
    const ir::Variable of_row(zero_.real);
    const ir::Variable of_column(zero_.real);
    builder_.for_range(0, size_, 1, [&](Value other) {
      of_row.set(max(of_row.get(), largest_part(balanced(i, other))));
      of_column.set(max(of_column.get(), largest_part(balanced(other, i))));
    });
    return {of_row.get(), of_column.get()};
  }

  /// Scales each row and its column by powers of two, until their largest parts are near each other.
  void equalize() const {
    // With this bound, undoing the shifts in an eigenvector neither overflows nor leaves only zeros.
    const int most = zero_.real.dtype() == float32 ? 60 : 500;
    const ir::Variable rounds_left(team_.index(most_rounds));
    const auto round = [&] {
      const Value if_changed = rounds_left.get() - 1;
      rounds_left.set(0);
      builder_.for_range(first_.get(), end_.get(), 1, [&](Value place) {
        const Value i = team_.entry(unsorted_entry, place);
        const auto [of_row, of_column] = largest_parts(i);
        const Value old = team_.entry(shift_entry, i);
        const Value shift = min(max(old + (exponent(of_row) - exponent(of_column)) / 2, -most), most);
        team_.set_entry(shift_entry, i, shift);
        rounds_left.set(select(shift != old, if_changed, rounds_left.get()));
      });
    };
    builder_.while_loop([&] { return rounds_left.get() > 0; }, round);
  }

  /// Puts the largest rows first. The iteration then keeps small elements accurate, as undoing the shifts requires.
  void sort_and_scale() const {
    const ir::Variable largest(zero_.real);
    builder_.for_range(0, size_, 1, [&](Value place) {
      const auto [of_row, of_column] = largest_parts(team_.entry(unsorted_entry, place));
      const Value key = select(place < end_.get(), exponent(max(of_row, of_column)), -1);
      team_.set_entry(key_entry, place, select(place < first_.get(), INT32_MAX, key));
      largest.set(max(largest.get(), of_row));
    });
    team_.set_scale(select(math::is_finite(largest.get()), unit_scale(largest.get()), NAN));
    builder_.for_range(0, size_, 1, [&](Value place) {
      const Value key = team_.entry(key_entry, place);
      const ir::Variable rank(team_.index(0));
      builder_.for_range(0, size_, 1, [&](Value other) {
        const Value is_before = team_.entry(key_entry, other) > select(other < place, key - 1, key);
        rank.set(select(is_before, rank.get() + 1, rank.get()));
      });
      team_.set_entry(order_entry, rank.get(), team_.entry(unsorted_entry, place));
    });
  }

  const EigTeam& team_;
  KernelBuilder& builder_;
  Value size_;
  Number zero_;
  MatrixAccess input_;
  /// The places of the rows that are not isolated.
  ir::Variable first_;
  ir::Variable end_;
};

}  // namespace

void balance(const EigTeam& team) { Balancer(team).build(); }

}  // namespace isobit::ops::orthogonal
