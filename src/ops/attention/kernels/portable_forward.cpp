#include <cmath>

#include "block/folds.h"
#include "ops/attention/kernels/portable.h"

namespace isobit::ops::attention {
namespace {

using block::divide;
using Block = PortableTile::Block;
using Phase = PortableForward::Phase;

/// What the two formulas share, for the rows of one sequence in one tile.
class ForwardRows {
 public:
  ForwardRows(const PortableTile& tile, const Pass::Sequence& sequence)
      : tile_(tile),
        pass_(tile.pass),
        formula_(pass_.formula),
        builder_(tile.builder),
        sequence_(sequence),
        rows_(tile.form.rows),
        lanes_(tile.form.lanes),
        scores_(tile.scratch(formula_.dtype, tile.form.kept_blocks * block_columns * tile.pitch)),
        totals_(tile.scratch(formula_.dtype, 3 * rows_)) {
    if (formula_.has_dropout)
      seeds_.emplace(tile.of_rows([&](const Pass::Row& row) { return pass_.load(pass_.operands.seeds, row); }));
  }

 protected:
  /// A hidden pair scores -inf.
  void score(const Block& block) const {
    const auto bounded = [&](Value x) { return formula_.is_one_pass() ? x : max(x, least_finite(x.dtype())); };
    tile_.first_product(0, block, [&](Value product) { return bounded(formula_.score(product).value); });
    builder_.if_then(sequence_.is_partial(block.first_column), [&] {
      tile_.for_each_pair(block, false, [&](const PortableTile::Pair& pair) {
        const Value own = scores_.get(block.start + pair.place, pair.lanes);
        const auto [is_seen, bias] = pair.sight;
        scores_.put(block.start + pair.place,
                    select(is_seen, bias.exists() ? bounded(formula_.biased(own, bias)) : own, -HUGE_VAL));
      });
    });
    builder_.barrier();
  }

  Value unless_dropped(Value weight, Value row, Value column) const {
    return seeds_ ? formula_.unless_dropped(weight, seeds_->get(row, lanes_), column) : weight;
  }

  static Totals get(const Scratch& from, Value row, int lanes, int rows) {
    return {from.get(row, lanes), from.get(row, lanes, rows), from.get(row, lanes, 2 * rows)};
  }
  void put(const Scratch& to, Value row, const Totals& totals) const {
    to.put(row, totals.top);
    to.put(row, totals.divisor, rows_);
    to.put(row, totals.sum, 2 * rows_);
  }

  /// Takes each row's totals from `totals_`.
  void store(const PortableTile::Sums& weighted) const {
    builder_.barrier();
    tile_.share(rows_, [&](Value row, Value /*turn*/) {
      totals_.put(row, pass_.end_row(pass_.row(row), get(totals_, row, 1, rows_), pass_.is_member(sequence_, row)));
    });
    builder_.barrier();
    weighted.for_each([&](Value row, Value column, Value place) {
      pass_.store_result(pass_.row(row), column, weighted.chains().total(place), totals_.get(row, 1),
                         pass_.is_member(sequence_, row));
    });
  }

  const PortableTile& tile_;
  const Pass& pass_;
  const Formula& formula_;
  KernelBuilder& builder_;
  const Pass::Sequence& sequence_;
  int rows_;
  int lanes_;
  Scratch scores_;
  Scratch totals_;
  std::optional<Scratch> seeds_;
};

/// The tree order. It goes through the keys twice: first for each row's top, and then for the sums.
class TwoPasses : ForwardRows {
 public:
  TwoPasses(const PortableTile& tile, const Pass::Sequence& sequence, const PortableForward& kernel)
      : ForwardRows(tile, sequence), kernel_(kernel), partial_(tile.scratch(formula_.dtype, run_fans * rows_)) {}

  void run() const {
    kernel_.phase == Phase::sums ? gather_tops() : find_tops();
    builder_.barrier();
    tile_.for_each_vector([&](Value row, Value /*turn*/) {
      const Value top = tree(fans, ir::max, [&](int i) { return partial_.get(row, lanes_, i * rows_); });
      kernel_.phase == Phase::scores ? save(kernel_.tops, pass_.share() * rows_, row, row, top) : totals_.put(row, top);
    });
    if (kernel_.phase == Phase::scores) return;
    builder_.barrier();
    if (pass_.operands.sinks.exists()) {
      tile_.share(rows_, [&](Value row, Value /*turn*/) {
        totals_.put(row, max(totals_.get(row, 1), pass_.load(pass_.operands.sinks, pass_.row(row))));
      });
    }
    add_runs();
  }

 private:
  /// A thread folds this many keys at once. A block has `fans` such groups, and a run has `run_fans`.
  static constexpr int fan = 8;
  static constexpr int fans = block_columns / fan;
  static constexpr int run_fans = block::matmul_run / fan;

  static Value tree(int count, Value (*combine)(ir::Input, ir::Input), const std::function<Value(int)>& leaf) {
    Fields level(count);
    for (int i = 0; i < count; ++i) level[i] = leaf(i);
    while (level.size() > 1) level = block::pair_up(level, combine);
    return level[0];
  }

  void for_each_fan(int count, const std::function<void(Value number, Value row)>& visit) const {
    tile_.share(count * rows_ / lanes_, [&](Value item, Value /*turn*/) {
      const auto [number, row] = divide(item * lanes_, rows_);
      visit(number, row);
    });
  }

  Value block_number(Value column) const { return divide(column - sequence_.begin, block_columns).first; }
  Block block_at(Value column) const {
    return {sequence_, column, scores_,
            min(block_number(column), tile_.form.kept_blocks - 1) * (block_columns * tile_.pitch)};
  }
  /// Where a split pass saves the scores of a block.
  Value saved_place(Value column) const {
    return (pass_.share() * block::matmul_run + convert(column - sequence_.begin, int64)) * rows_;
  }

  /// The other sequences of the tile save their rows in the same vectors.
  void save(int memory, Value start, Value place, Value row, Value values) const {
    const Value index = start + convert(place, int64);
    if (!pass_.geometry.spans_vary) return builder_.store({memory, index, {}, {}, {.aligned = true}}, values);
    for (int lane = 0; lane < lanes_; ++lane)
      builder_.store({memory, index + lane, {}, members_->get(row + lane, 1) != 0}, extract(values, lane));
  }
  Value restore(int memory, Value index) const {
    return builder_.load({memory, index, {}, {}, {.aligned = true}}, lanes_);
  }

  std::optional<Scratch> list_members() const {
    if (kernel_.phase != Phase::scores || !pass_.geometry.spans_vary) return std::nullopt;
    const Scratch members = tile_.scratch(int32, rows_);
    tile_.share(rows_, [&](Value row, Value /*turn*/) {
      members.put(row, math::cast(pass_.is_member(sequence_, row), int32));
    });
    return members;
  }

  void find_tops() const {
    for_each_fan(fans,
                 [&](Value number, Value row) { partial_.put(number * rows_ + row, pass_.real(-HUGE_VAL, lanes_)); });
    tile_.for_each_block(sequence_, sequence_.begin, sequence_.any.stop, [&](Value column) {
      const Block block = block_at(column);
      score(block);
      for_each_fan(fans, [&](Value number, Value row) {
        const Value top = tree(fan, ir::max, [&](int i) {
          const Value own = scores_.get(block.start + number * (fan * tile_.pitch) + row, lanes_, i * tile_.pitch);
          if (kernel_.phase == Phase::scores)
            save(kernel_.scores, saved_place(column), (number * fan + i) * rows_ + row, row, own);
          return own;
        });
        partial_.put(number * rows_ + row, max(partial_.get(number * rows_ + row, lanes_), top));
      });
    });
  }

  void gather_tops() const {
    const Value first = pass_.share() - convert(pass_.part(), int64);
    for_each_fan(fans, [&](Value number, Value row) {
      const ir::Variable top(pass_.real(-HUGE_VAL, lanes_));
      builder_.for_range(convert(number, int64), builder_.argument(pass_.arguments.grid.parts), fans, [&](Value part) {
        top.set(max(top.get(), restore(kernel_.tops, (first + part) * rows_ + convert(row, int64))));
      });
      partial_.put(number * rows_ + row, top.get());
    });
  }

  /// Turns a block's scores into weights, and sums each fan of them.
  void weigh(const Block& block, Value first_fan) const {
    if (kernel_.phase == Phase::whole) {
      const int kept = tile_.form.kept_blocks;
      const Value is_lost = (block_number(block.first_column) >= kept - 1) &
                            (sequence_.any.stop - sequence_.begin > kept * block_columns);
      // Some compilers for GPUs take very long over a branch that has barriers in it.
      builder_.is_gpu() ? score(block) : builder_.if_then(is_lost, [&] { score(block); });
    }
    builder_.barrier();
    for_each_fan(fans, [&](Value number, Value row) {
      const Value top = totals_.get(row, lanes_);
      const Value sum = tree(fan, ir::operator+, [&](int i) {
        const Value line = number * fan + i;
        const Value place = block.start + line * tile_.pitch + row;
        const Value own =
            kernel_.phase == Phase::whole
                ? scores_.get(place, lanes_)
                : restore(kernel_.scores, saved_place(block.first_column) + convert(line * rows_ + row, int64));
        const Value weight = Formula::tree_weight(own, top);
        scores_.put(place, unless_dropped(weight, row, block.first_column + line));
        return weight;
      });
      partial_.put((first_fan + number) * rows_ + row, sum);
    });
  }

  void add_runs() const {
    constexpr int length = block::matmul_run;
    const int levels = kernel_.phase == Phase::whole ? tile_.form.levels : 0;
    const PortableTile::Sums weighted(tile_, 1, levels);
    const PortableTile::Chains sums(tile_, tile_.turns(rows_ / lanes_) * lanes_, lanes_, levels);
    // The runs before the first are zeros. A whole tree of them changes nothing, and so may be left out.
    const Value start = sequence_.run_of(sequence_.begin, length);
    const Value first_run = ((start - sequence_.any.origin) >> floor_log2(length)) & low_bits(tile_.form.levels - 1);
    const Value runs = first_run + max(block::divide_up(sequence_.any.stop - start, length), 1);
    if (levels > 0) {
      builder_.if_then(first_run > 0, [&] {
        weighted.chains().skip_runs();
        sums.skip_runs();
      });
    }
    builder_.for_range(first_run, runs, 1, [&](Value run) {
      const Value first = start + (run - first_run) * length;
      builder_.barrier();
      for_each_fan(run_fans,
                   [&](Value number, Value row) { partial_.put(number * rows_ + row, pass_.real(0, lanes_)); });
      tile_.for_each_block(sequence_, first, first + length, [&](Value column) {
        const Block block = block_at(column);
        weigh(block, divide(column - first, fan).first);
        weighted.add(block);
      });
      builder_.barrier();
      tile_.for_each_vector([&](Value row, Value turn) {
        sums.put(turn * lanes_,
                 {tree(run_fans, ir::operator+, [&](int i) { return partial_.get(row, lanes_, i * rows_); })});
      });
      weighted.chains().end_run(run, runs);
      sums.end_run(run, runs);
    });
    tile_.for_each_vector([&](Value row, Value turn) {
      // JoinKernel finds the run's number in place of a divisor.
      put(totals_, row,
          {totals_.get(row, lanes_), splat(convert(first_run, formula_.dtype), lanes_), sums.total(turn * lanes_)});
    });
    store(weighted);
  }

  const PortableForward& kernel_;
  /// A number for each fan and each row.
  Scratch partial_;
  std::optional<Scratch> members_ = list_members();
};

/// The formula of the matrix units' orders, in software.
class OnePassInSoftware : ForwardRows {
 public:
  OnePassInSoftware(const PortableTile& tile, const Pass::Sequence& sequence)
      : ForwardRows(tile, sequence),
        of_run_(tile.scratch(float32, 3 * rows_)),
        sums_(tile.scratch(float32, sum_count * rows_)),
        factors_(tile.scratch(float32, 2 * rows_)) {}

  void run() const {
    const int length = run_length(formula_.order);
    const PortableTile::Sums all(tile_, 1);
    tile_.for_each_vector([&](Value row, Value /*turn*/) { put(totals_, row, formula_.no_totals(lanes_)); });
    builder_.for_range(sequence_.run_of(sequence_.begin, length), sequence_.any.stop, length, [&](Value first) {
      const PortableTile::Sums weighted(tile_, 1);
      add_run(weighted, first, first + length);
      builder_.barrier();
      tile_.for_each_vector([&](Value row, Value /*turn*/) {
        const auto part = [&](int which) { return sums_.get(row, lanes_, which * rows_); };
        Totals own = get(of_run_, row, lanes_, rows_);
        own.sum = (part(0) + part(1)) + (part(2) + part(3));
        const Formula::Join join = Formula::join(get(totals_, row, lanes_, rows_), own);
        put(totals_, row, join.totals);
        factors_.put(row, join.left_factor);
        factors_.put(row, join.right_factor, rows_);
      });
      builder_.barrier();
      all.for_each([&](Value row, Value /*column*/, Value place) {
        const Formula::Join join{{}, factors_.get(row, 1), factors_.get(row, 1, rows_)};
        all.chains().put(place, {join.joined(all.chains().total(place), weighted.chains().total(place))});
      });
    });
    store(all);
  }

 private:
  /// Each two keys go to the next of these sums of unrounded weights, as a matrix instruction deals them to threads.
  static constexpr int sum_count = 4;

  void add_run(const PortableTile::Sums& weighted, Value first, Value stop) const {
    tile_.for_each_vector([&](Value row, Value /*turn*/) {
      put(of_run_, row, formula_.no_totals(lanes_));
      for (int which = 0; which < sum_count; ++which) sums_.put(row, pass_.real(0, lanes_), which * rows_);
    });
    tile_.for_each_block(sequence_, first, stop, [&](Value column) {
      const Block block{sequence_, column, scores_, pass_.number(0)};
      score(block);
      tile_.for_each_vector([&](Value row, Value /*turn*/) { weigh(row, column); });
      builder_.barrier();
      weighted.for_each([&](Value row, Value /*column*/, Value place) {
        weighted.chains().put(place, {weighted.chains().total(place) * factors_.get(row, 1)});
      });
      weighted.add(block);
    });
  }

  void weigh(Value row, Value first_column) const {
    const Value lines = min(sequence_.any.stop - first_column, block_columns);
    const auto for_each_line = [&](const std::function<void(Value line, Value place)>& visit) {
      builder_.for_range(0, lines, 1, [&](Value line) { visit(line, line * tile_.pitch + row); });
    };
    const Totals before = get(of_run_, row, lanes_, rows_);
    const ir::Variable greatest(pass_.real(-HUGE_VAL, lanes_));
    for_each_line([&](Value /*line*/, Value place) { greatest.set(max(greatest.get(), scores_.get(place, lanes_))); });
    const Value top = Formula::raised(before.top, greatest.get());
    const Value factor = Formula::shrinkage(before.top, top);
    factors_.put(row, factor);
    for (int which = 0; which < sum_count; ++which)
      sums_.put(row, sums_.get(row, lanes_, which * rows_) * factor, which * rows_);

    for_each_line([&](Value line, Value place) {
      const Value weight = formula_.weight(scores_.get(place, lanes_), top);
      const Value own = ((line >> 1) & (sum_count - 1)) * rows_ + row;
      sums_.put(own, sums_.get(own, lanes_) + weight);
      scores_.put(place, formula_.rounded(weight));
    });
    const block::FieldsVariable divisor({before.divisor * factor});
    const auto fetch = [&](Value line, int /*count*/) {
      return std::vector<block::OperandPairs>{{{scores_.get(line * tile_.pitch + row, lanes_), pass_.real(1)}}};
    };
    extend_chains(formula_.order, divisor, pass_.number(0), lines, {1, fetch});
    put(of_run_, row, {top, divisor.get()[0], before.sum});
    if (!seeds_) return;
    for_each_line([&](Value line, Value place) {
      scores_.put(place, unless_dropped(scores_.get(place, lanes_), row, first_column + line));
    });
  }

  Scratch of_run_;
  Scratch sums_;
  Scratch factors_;
};

}  // namespace

void PortableForward::build(KernelBuilder& builder) const {
  const Pass pass(builder, arguments, form.rows);
  const PortableTile tile(pass, form, phase == Phase::sums ? 0 : 1);
  pass.for_each_sequence([&](const Pass::Sequence& sequence) {
    pass.formula.is_one_pass() ? OnePassInSoftware(tile, sequence).run() : TwoPasses(tile, sequence, *this).run();
  });
}

}  // namespace isobit::ops::attention
