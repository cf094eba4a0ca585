#include "ops/attention/kernels/portable.h"

namespace isobit::ops::attention {
namespace {

/// The gradients of the rows of one sequence in one tile: those of queries, or those of keys and of values.
class GradientsInScratch {
 public:
  GradientsInScratch(const PortableTile& tile, const Pass::Sequence& sequence)
      : tile_(tile),
        pass_(tile.pass),
        formula_(pass_.formula),
        sequence_(sequence),
        by_keys_(pass_.geometry.is_by_keys),
        wants_bias_gradient_(!by_keys_ && pass_.arguments.results[1].exists()),
        blocks_{tile.scratch(formula_.dtype, block_columns * tile.pitch),
                tile.scratch(formula_.dtype, block_columns * tile.pitch)},
        numbers_(pass_.query_numbers()) {
    for (int which = 0; which < (by_keys_ ? 2 : 1); ++which) sums_.emplace_back(tile, which);
    if (by_keys_) of_rows_.push_back(tile.of_rows([](const Pass::Row& row) { return row.index; }));
    for (const Strided& x : by_keys_ ? std::vector<Strided>() : numbers_)
      of_rows_.push_back(tile.of_rows([&](const Pass::Row& row) { return pass_.load(x, row); }));
  }

  void run() const {
    tile_.for_each_block(sequence_, sequence_.begin, sequence_.any.stop, [&](Value column) {
      const auto block = [&](int which) {
        return PortableTile::Block{sequence_, column, blocks_[which], pass_.number(0)};
      };
      for (const int which : {0, 1}) tile_.first_product(which, block(which), std::identity());
      tile_.for_each_pair(block(0), wants_bias_gradient_, [&](const PortableTile::Pair& pair) { differentiate(pair); });
      for (int which = 0; which < length(sums_); ++which) sums_[which].add(block(which));
    });
    for (int which = 0; which < length(sums_); ++which) {
      sums_[which].for_each([&](Value row, Value column, Value place) {
        pass_.store_gradient(which, pass_.row(row), column, sums_[which].chains().total(place),
                             pass_.is_member(sequence_, row));
      });
    }
  }

 private:
  /// Replaces the two products by the left operands of the second ones.
  void differentiate(const PortableTile::Pair& pair) const {
    Fields numbers;
    for (const Strided& x : numbers_) {
      numbers.push_back(by_keys_ ? tile_.builder.load(pass_.of_query(x, sequence_, pair.column))
                                 : of_rows_[numbers.size()].get(pair.row, pair.lanes));
    }
    Formula::Score score = formula_.score(blocks_[0].get(pair.place, pair.lanes), numbers[0]);
    const auto [is_seen, bias] = pair.sight;
    if (bias.exists()) score.value = formula_.biased(score.value, bias);
    // That keeps a hidden pair away from the slow side of `exp`.
    if (!formula_.is_one_pass()) score.value = select(is_seen, score.value, numbers[0]);
    const Formula::Gradient gradient =
        formula_.gradient(score, blocks_[1].get(pair.place, pair.lanes), numbers,
                          by_keys_ ? of_rows_[0].get(pair.row, pair.lanes) : pair.column);
    blocks_[0].put(pair.place, select(is_seen, formula_.rounded(gradient.of_product), 0));
    if (by_keys_) blocks_[1].put(pair.place, select(is_seen, formula_.rounded(gradient.weight), 0));
    if (wants_bias_gradient_)
      pass_.store_bias_gradient(pass_.row(pair.row), pair.column, gradient.of_score,
                                is_seen & pass_.is_member(sequence_, pair.row));
  }

  const PortableTile& tile_;
  const Pass& pass_;
  const Formula& formula_;
  const Pass::Sequence& sequence_;
  bool by_keys_;
  bool wants_bias_gradient_;
  /// For each of the two operands.
  std::array<Scratch, 2> blocks_;
  std::vector<Strided> numbers_;
  /// The slot of each key, or the `numbers_` of each query.
  std::vector<Scratch> of_rows_;
  std::vector<PortableTile::Sums> sums_;
};

}  // namespace

void PortableBackward::build(KernelBuilder& builder) const {
  const Pass pass(builder, arguments, form.rows);
  const PortableTile tile(pass, form, 2);
  pass.for_each_sequence([&](const Pass::Sequence& sequence) { GradientsInScratch(tile, sequence).run(); });
}

}  // namespace isobit::ops::attention
