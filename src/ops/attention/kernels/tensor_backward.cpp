#include "ops/attention/kernels/tensor.h"

namespace isobit::ops::attention {
namespace {

using block::FieldsVariable;

/// The gradients of the rows of one sequence in one tile: those of queries, or those of keys and of values.
class Gradients {
 public:
  Gradients(const Pass& pass, TensorTile& tile, const Pass::Sequence& sequence)
      : pass_(pass),
        formula_(pass.formula),
        tile_(tile),
        sequence_(sequence),
        by_keys_(pass.geometry.is_by_keys),
        pipeline_(tile.stream(sequence, by_keys_ ? pass.query_numbers() : std::vector<Strided>())) {
    for (int which = 0; which < (by_keys_ ? 2 : 1); ++which) {
      const int whole = TensorForm::width_of(pass.geometry.sizes[which]);
      const int width = by_keys_ ? std::min(whole, TensorForm::slice) : whole;
      slices_.push_back({width, width < whole ? pass.part() * width : pass.number(0), tile.sums(width)});
    }
    for (const Strided& x : by_keys_ ? std::vector<Strided>() : pass.query_numbers()) {
      of_rows_.emplace_back();
      for (const Pass::Row& row : tile.rows()) of_rows_.back().push_back(pass.load(x, row));
    }
  }

  void add_blocks() const {
    pipeline_.for_each_step(pass_.number(0), sequence_.any.stop - sequence_.begin,
                            [&](const block::Pipeline::Step& step) {
                              step.refill();
                              pass_.prefetch_mask(sequence_, sequence_.begin + step.first + block_columns);
                              pass_.unless_hidden(sequence_, sequence_.begin + step.first, [&] { add_block(step); });
                            });
    pipeline_.drain();
  }

  void store() const {
    const Fields is_member =
        block::per_field([&](Value row) { return pass_.is_member(sequence_, row); }, tile_.row_numbers());
    for (int which = 0; which < length(slices_); ++which) {
      const Slice& slice = slices_[which];
      const int size = pass_.geometry.sizes[which];
      // An operand that needs no slices is left to the first part.
      const Value is_own = by_keys_ && size <= slice.width ? pass_.part() == 0 : Value();
      tile_.for_each_pair(slice.sums.result(), slice.width, [&](int row, Value column, Value pair) {
        pass_.store_gradient(which, tile_.rows()[row], slice.first + column, pair, block::both(is_own, is_member[row]));
      });
    }
  }

 private:
  struct Slice {
    int width;
    Value first;
    block::Mma sums;
  };

  /// One of Pass::query_numbers, for each register of a block.
  Fields of_queries(int which, const block::Pipeline::Step& step) const {
    Fields values = tile_.columns(block_columns);
    const Value first = values[0];
    Value pair;
    for (int number = 0; number < length(values); ++number) {
      if (by_keys_ && number % 4 == 0)
        pair = pass_.builder.load(step.tiles[2 + which].address(first, TensorTile::further_of(number)), 2);
      values[number] = by_keys_ ? extract(pair, number % 2) : of_rows_[which][tile_.row_of(number)];
    }
    return values;
  }

  block::SharedTile slice_of(int which, const block::Pipeline::Step& step) const {
    const block::SharedTile& whole = step.tiles[which];
    return {block::panel_layout(whole.layout.dtype, slices_[which].width, true), whole.memory,
            whole.start + slices_[which].first * block_columns};
  }

  void add_block(const block::Pipeline::Step& step) const {
    const Value first_column = sequence_.begin + step.first;
    const block::Mma of_keys = tile_.first_product(0, step.tiles[0]);
    const block::Mma of_values = tile_.first_product(1, step.tiles[1]);
    const Fields incoming = of_values.result();
    const int count = length(incoming);
    std::vector<Fields> numbers(count);
    for (int which = 0; which < length(pass_.query_numbers()); ++which) {
      const Fields each = of_queries(which, step);
      for (int number = 0; number < count; ++number) numbers[number].push_back(each[number]);
    }
    const std::vector<Formula::Score> scores = tile_.scores(of_keys, of_queries(0, step));
    const Fields biased = with_biases(scores, first_column).get();

    const Fields columns = tile_.columns(block_columns);
    Fields weights;
    Fields of_scores;
    Fields gradients;
    for (int number = 0; number < count; ++number) {
      const Value slot = by_keys_ ? tile_.rows()[tile_.row_of(number)].index : first_column + columns[number];
      const Formula::Gradient own =
          formula_.gradient({biased[number], scores[number].slope}, incoming[number], numbers[number], slot);
      weights.push_back(own.weight);
      of_scores.push_back(own.of_score);
      gradients.push_back(own.of_product);
    }
    if (!by_keys_ && pass_.arguments.results[1].exists()) store_bias_gradients(of_scores, first_column);

    std::vector<block::RegisterTile> lefts{tile_.rounded(gradients)};
    if (by_keys_) lefts.push_back(tile_.rounded(weights));
    hide(lefts, step);
    for (int which = 0; which < length(slices_); ++which)
      slices_[which].sums.add(lefts[which], slice_of(which, step), block_columns);
    for (const Slice& slice : slices_) slice.sums.wait();
  }

  FieldsVariable with_biases(const std::vector<Formula::Score>& scores, Value first_column) const {
    Fields values(scores.size());
    std::ranges::transform(scores, values.begin(), &Formula::Score::value);
    FieldsVariable biased(values);
    const Strided& mask = pass_.operands.mask;
    if (!mask.exists() || !is_float(pass_.builder.kernel().memories[mask.memory].dtype)) return biased;
    pass_.builder.if_then(sequence_.has_holes, [&] {
      const auto add = [&](Value score, const Pass::Sight& sight) { return formula_.biased(score, sight.bias); };
      biased.set(block::per_field(add, values, tile_.sights(first_column, true)));
    });
    return biased;
  }

  void store_bias_gradients(const Fields& gradients, Value first_column) const {
    const Fields is_member =
        block::per_field([&](Value row) { return pass_.is_member(sequence_, row); }, tile_.row_numbers());
    const std::vector<Pass::Sight> sights = tile_.sights(first_column, true);
    const Fields columns = tile_.columns(block_columns);
    for (int number = 0; number < length(gradients); ++number) {
      pass_.store_bias_gradient(tile_.rows()[tile_.row_of(number)], first_column + columns[number], gradients[number],
                                sights[number].is_seen & is_member[tile_.row_of(number)]);
    }
  }

  /// Takes the pairs that are not seen out of the second products.
  void hide(std::vector<block::RegisterTile>& lefts, const block::Pipeline::Step& step) const {
    const Value first_column = sequence_.begin + step.first;
    std::vector<FieldsVariable> words;
    std::vector<TensorTile::Weighted> products;
    for (int which = 0; which < length(lefts); ++which) {
      words.emplace_back(lefts[which].words);
      products.push_back({slice_of(which, step), &slices_[which].sums});
    }
    tile_.if_partial(sequence_, first_column, [&](const std::vector<Pass::Sight>& sights) {
      Fields kept(sights.size() / 2);
      for (int word = 0; word < length(kept); ++word) {
        const Value none = pass_.builder.constant({uint32}, 0);
        kept[word] =
            select(sights[2 * word].is_seen, 0xffffU, none) | select(sights[2 * word + 1].is_seen, 0xffff0000U, none);
      }
      for (const FieldsVariable& each : words) each.set(block::per_field(ir::operator&, each.get(), kept));
    });
    pass_.builder.if_then(sequence_.is_partial(first_column), [&] { tile_.scrub(products, first_column); });
    for (int which = 0; which < length(lefts); ++which) lefts[which].words = words[which].get();
  }

  const Pass& pass_;
  const Formula& formula_;
  const TensorTile& tile_;
  const Pass::Sequence& sequence_;
  bool by_keys_;
  block::Pipeline pipeline_;
  /// The gradient of q or of k, and then that of v.
  std::vector<Slice> slices_;
  /// The Pass::query_numbers of each row, if the rows are queries.
  std::vector<Fields> of_rows_;
};

}  // namespace

void TensorBackward::build(KernelBuilder& builder) const {
  const Pass pass(builder, arguments, form.rows);
  TensorTile tile(pass, form, 2);
  pass.for_each_sequence([&](const Pass::Sequence& sequence) {
    const Gradients gradients(pass, tile, sequence);
    gradients.add_blocks();
    gradients.store();
  });
}

}  // namespace isobit::ops::attention
