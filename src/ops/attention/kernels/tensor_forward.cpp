#include <cmath>
#include <numeric>

#include "block/folds.h"
#include "ops/attention/kernels/tensor.h"

namespace isobit::ops::attention {
namespace {

using block::FieldsVariable;
using mma::Panel;

/// The one-pass formula, for the rows of one sequence in one tile.
class OnePass {
 public:
  OnePass(const Pass& pass, TensorTile& tile, const Pass::Sequence& sequence, const block::SharedTile& ones)
      : pass_(pass),
        formula_(pass.formula),
        builder_(pass.builder),
        tile_(tile),
        sequence_(sequence),
        ones_(ones),
        width_(TensorForm::width_of(pass.geometry.sizes[1])),
        rows_(length(tile.rows())),
        pipeline_(tile.stream(sequence)),
        weighted_(tile.sums(width_)),
        divisors_(tile.sums(Panel::piece)),
        tops_(Fields(rows_, formula_.no_totals(1).top)),
        sums_(Fields(rows_, pass.real(0))) {}

  /// `zero` keeps a compiler from moving the earlier runs' sums, which are seldom used, into registers.
  void add_runs(Value zero) const {
    const int run = run_length(formula_.order);
    const Value end = sequence_.any.stop - sequence_.begin;
    if (pass_.geometry.is_split) return add_run(pass_.number(0), end);
    const int earlier =
        builder_.declare({ir::Memory::Space::local, float32, static_cast<int>(round_up(length(state()), 4))});
    const auto place = [&](int number) { return ir::Address{earlier, zero * 4 + number}; };
    builder_.for_range(sequence_.run_of(sequence_.begin, run) - sequence_.begin, end, run, [&](Value first) {
      builder_.if_then(first > 0, [&] {
        const Fields all = state();
        for (int number = 0; number < length(all); ++number) builder_.store(place(number), all[number]);
        restart();
      });
      add_run(max(first, 0), min(first + run, end));
      builder_.if_then(first > 0, [&] { join([&](int number) { return builder_.load(place(number)); }); });
    });
  }

  void store() const {
    pipeline_.drain();
    Fields is_member;
    Fields normalizers;
    for (int row = 0; row < rows_; ++row) {
      is_member.push_back(pass_.is_member(sequence_, tile_.row_numbers()[row]));
      normalizers.push_back(
          pass_.end_row(tile_.rows()[row], totals(row), is_member[row] & ((builder_.thread() & 3) == 0)));
    }
    tile_.for_each_pair(weighted_.result(), width_, [&](int row, Value column, Value pair) {
      pass_.store_result(tile_.rows()[row], column, pair, normalizers[row], is_member[row]);
    });
  }

 private:
  Totals totals(int row) const {
    return {tops_.variables()[row].get(), divisors_.accumulators().variables()[2 * row].get(),
            sums_.variables()[row].get()};
  }

  /// The weighted values, and then three totals for each row.
  Fields state() const {
    Fields all = weighted_.accumulators().get();
    for (int row = 0; row < rows_; ++row) {
      const auto [top, divisor, sum] = totals(row);
      all.insert(all.end(), {top, divisor, sum});
    }
    return all;
  }

  void restart() const {
    for (const FieldsVariable* each : {&weighted_.accumulators(), &divisors_.accumulators(), &sums_})
      each->set(Fields(each->variables().size(), pass_.real(0)));
    tops_.set(Fields(rows_, formula_.no_totals(1).top));
  }

  void join(const std::function<Value(int number)>& earlier) const {
    Fields values = weighted_.accumulators().get();
    std::vector<Formula::Join> joins;
    for (int row = 0; row < rows_; ++row) {
      const int first = length(values) + 3 * row;
      const Totals& all =
          joins.emplace_back(Formula::join({earlier(first), earlier(first + 1), earlier(first + 2)}, totals(row)))
              .totals;
      tops_.variables()[row].set(all.top);
      divisors_.accumulators().variables()[2 * row].set(all.divisor);
      sums_.variables()[row].set(all.sum);
    }
    for (int number = 0; number < length(values); ++number)
      values[number] = joins[tile_.row_of(number, width_)].joined(earlier(number), values[number]);
    weighted_.accumulators().set(values);
  }

  void add_run(Value first, Value last) const {
    pipeline_.for_each_step(first, last, [&](const block::Pipeline::Step& step) {
      step.refill();
      pass_.prefetch_mask(sequence_, sequence_.begin + step.first + block_columns);
      pass_.unless_hidden(sequence_, sequence_.begin + step.first, [&] { add_block(step); });
    });
    weighted_.wait();
    divisors_.wait();
    sums_.set(block::per_field([](Value sum) { return TensorTile::across_row(sum, ir::operator+); }, sums_.get()));
  }

  void add_block(const block::Pipeline::Step& step) const {
    const Value first_column = sequence_.begin + step.first;
    const block::Mma products = tile_.first_product(0, step.tiles[0]);
    Fields plain;
    for (const Formula::Score& score : tile_.scores(products)) plain.push_back(score.value);
    const FieldsVariable scores(plain);
    tile_.if_partial(sequence_, first_column, [&](const std::vector<Pass::Sight>& sights) {
      Fields seen = scores.get();
      for (int number = 0; number < length(seen); ++number) {
        const auto [is_seen, bias] = sights[number];
        seen[number] = select(is_seen, bias.exists() ? formula_.biased(seen[number], bias) : seen[number], -HUGE_VAL);
      }
      scores.set(seen);
    });
    builder_.if_then(sequence_.is_partial(first_column),
                     [&] { tile_.scrub({{step.tiles[1], &weighted_}}, first_column); });
    raise_tops(scores.get());

    Fields weights = weights_of(scores);
    const block::RegisterTile rounded = tile_.rounded(weights);
    const Fields columns = tile_.columns(block_columns);
    for (int number = 0; formula_.has_dropout && number < length(weights); ++number)
      weights[number] =
          formula_.unless_dropped(weights[number], seeds_[tile_.row_of(number)], first_column + columns[number]);
    const block::RegisterTile kept = formula_.has_dropout ? tile_.rounded(weights) : rounded;
    divisors_.add(rounded, ones_, block_columns);
    weighted_.add(kept, step.tiles[1], block_columns);
    weighted_.wait();
    divisors_.wait();
  }

  void raise_tops(const Fields& scores) const {
    std::vector<Fields> of_rows(rows_);
    for (int number = 0; number < length(scores); ++number) {
      if (!tile_.is_repeat(number)) of_rows[tile_.row_of(number)].push_back(scores[number]);
    }
    Fields greatest;
    Value holds = builder_.constant({bool_}, true);
    for (Fields& level : of_rows) {
      while (level.size() > 1) level = block::pair_up(level, ir::max);
      greatest.push_back(TensorTile::across_row(level[0], ir::max));
      holds = holds & (greatest.back() <= tops_.variables()[length(greatest) - 1].get());
    }
    builder_.if_rarely(!holds, [&] {
      const Fields raised = block::per_field(Formula::raised, tops_.get(), greatest);
      const Fields factors = block::per_field(Formula::shrinkage, tops_.get(), raised);
      tops_.set(raised);
      sums_.set(block::per_field(ir::operator*, sums_.get(), factors));
      for (const auto& [sums, width] : {std::pair(&weighted_, width_), std::pair(&divisors_, Panel::piece)}) {
        Fields values = sums->accumulators().get();
        for (int number = 0; number < length(values); ++number)
          values[number] = values[number] * factors[tile_.row_of(number, width)];
        sums->accumulators().set(values);
      }
    });
  }

  /// Also adds them to the sums.
  Fields weights_of(const FieldsVariable& scores) const {
    const FieldsVariable tops(tops_.get());
    const Fields is_huge = block::per_field(Formula::is_huge, tops.get());
    builder_.if_rarely(std::reduce(is_huge.begin() + 1, is_huge.end(), is_huge[0], std::bit_or()), [&] {
      const Fields excess =
          block::per_field([](Value is, Value top) { return select(is, top, 0); }, is_huge, tops.get());
      for (int number = 0; number < length(scores.variables()); ++number)
        scores.variables()[number].set(scores.variables()[number].get() - excess[tile_.row_of(number)]);
      tops.set(block::per_field([](Value is, Value top) { return select(is, 0, top); }, is_huge, tops.get()));
    });
    Fields weights = scores.get();
    Fields sums = sums_.get();
    const Fields modest = tops.get();
    for (int number = 0; number < length(weights); ++number) {
      const int row = tile_.row_of(number);
      weights[number] =
          tile_.is_repeat(number) ? weights[number - 2] : formula_.modest_weight(weights[number], modest[row]);
      if (!tile_.is_repeat(number)) sums[row] = sums[row] + weights[number];
    }
    if (pass_.arguments.results[1].exists()) sums_.set(sums);
    return weights;
  }

  Fields load_seeds() const {
    Fields seeds;
    for (const Pass::Row& row : tile_.rows()) seeds.push_back(pass_.load(pass_.operands.seeds, row));
    return seeds;
  }

  const Pass& pass_;
  const Formula& formula_;
  KernelBuilder& builder_;
  const TensorTile& tile_;
  const Pass::Sequence& sequence_;
  const block::SharedTile& ones_;
  int width_;
  int rows_;
  block::Pipeline pipeline_;
  block::Mma weighted_;
  /// The product of the weights and a column of ones, twice for each row.
  block::Mma divisors_;
  FieldsVariable tops_;
  /// Within a run, a thread has only its own columns' part of each.
  FieldsVariable sums_;
  Fields seeds_ = load_seeds();
};

}  // namespace

void TensorForward::build(KernelBuilder& builder) const {
  const Pass pass(builder, arguments, form.rows);
  TensorTile tile(pass, form, 1);
  const block::SharedTile ones = tile.allocate(block::panel_layout(form.instruction->dtype, Panel::piece, false));
  // Even a single warp covers them with two pieces for each thread.
  const Value place = builder.thread() * (2 * Panel::piece);
  builder.store(ones.address(place, 0, place < ones.layout.size()),
                builder.constant({ones.layout.dtype, 2 * Panel::piece}, 1));
  pass.for_each_sequence([&](const Pass::Sequence& sequence) {
    const OnePass rows(pass, tile, sequence, ones);
    rows.add_runs(builder.argument(zero, int32));
    rows.store();
  });
}

}  // namespace isobit::ops::attention
