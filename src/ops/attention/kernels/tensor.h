#pragma once

#include "block/pipeline.h"
#include "ops/attention/kernels/pass.h"

// Attention on tensor cores. Each warp has whole rows, in its registers, and the group streams blocks of columns
// through shared memory. A first product gives a block's scores, and its result is the left operand of a second.
namespace isobit::ops::attention {

struct TensorForm {
  /// It takes its left operand from registers. `instructions` may have another for shared memory.
  const mma::Instruction* instruction;
  mma::Set instructions;
  int rows;
  int stages;
  /// The rows' operands stay in registers, which spares shared memory's bandwidth.
  bool holds_rows;
  /// There are at most `few_rows`, as in decoding. Every eight of an instruction's rows then repeat them.
  bool has_few_rows;
  int threads = 0;
  int resident_groups = 0;
  /// If bulk copies bring the columns' operands, where the arguments of each one's mma::TensorMap start.
  std::array<int, 2> maps{-1, -1};

  bool copies_boxes() const { return maps[0] >= 0; }

  /// How wide an operand of this size is in shared memory.
  static int width_of(int size) { return static_cast<int>(std::max<int64_t>(ceil_pow2(size), mma::Panel::side)); }
  static constexpr int few_rows = 8;
  static constexpr int most_size = 256;
  /// One group takes at most this many elements of the keys' gradient, and as many of the values'.
  static constexpr int slice = 128;
};

struct TensorForward {
  PassArguments arguments;
  TensorForm form;
  /// It is 0; see the use.
  Argument zero;

  void build(KernelBuilder& builder) const;
};

struct TensorBackward {
  PassArguments arguments;
  TensorForm form;

  void build(KernelBuilder& builder) const;
};

class TensorTile {
 public:
  /// Starts loading the first `operand_count` of the rows' operands.
  TensorTile(const Pass& pass, const TensorForm& form, int operand_count);

  /// The rows that this thread has parts of, and their numbers in the tile.
  const std::vector<Pass::Row>& rows() const { return rows_; }
  const Fields& row_numbers() const { return row_numbers_; }
  /// Which of those a register belongs to, in a tile of this width.
  int row_of(int number, int width = block_columns) const {
    return form_.has_few_rows ? 0 : number / (width / 2) * 2 + (number >> 1 & 1);
  }
  /// Whether a register only repeats an earlier one. A compiler drops the work that follows from it.
  bool is_repeat(int number) const { return form_.has_few_rows && (number & 2) != 0; }
  /// How far a register's column in a block is from the thread's first.
  static int further_of(int number) { return number % (block_columns / 2) / 4 * 8 + number % 2; }
  /// The column of each register.
  Fields columns(int width) const { return group_.indices(placement(width), 1); }
  /// Combines the values of the four threads that share a row.
  static Value across_row(Value x, Value (*combine)(ir::Input, ir::Input));

  /// Takes some elements of the panels' memory.
  block::SharedTile allocate(const block::SharedLayout& layout);
  /// Starts streaming the columns' two operands, and then these numbers of each column.
  block::Pipeline stream(const Pass::Sequence& sequence, const std::vector<Strided>& numbers = {});

  /// Accumulators that start as zeros, for second products.
  block::Mma sums(int width) const;
  /// Starts the product of an operand of the rows and the same operand of a block of columns.
  block::Mma first_product(int which, const block::SharedTile& columns) const;
  /// Waits for such a product with the keys, and gives the scores. The backward pass gives each one's log-sum-exp.
  std::vector<Formula::Score> scores(const block::Mma& products, const Fields& lse = {}) const;
  block::RegisterTile rounded(const Fields& weights) const;

  /// What each register of a block's scores sees.
  std::vector<Pass::Sight> sights(Value first_column, bool reads_mask) const;
  /// Calls `use` with them if some row may not see the whole block.
  void if_partial(const Pass::Sequence& sequence, Value first_column,
                  const std::function<void(const std::vector<Pass::Sight>&)>& use) const;

  /// The right operand of a second product, and the accumulators of that.
  struct Weighted {
    block::SharedTile values;
    const block::Mma* sums;
  };
  /// A hidden column has a weight of 0, but 0 times an infinity or a NaN would still be NaN. So this replaces such
  /// values by zeros, and gives NaN to the sums that do see them. The whole group must call it.
  void scrub(const std::vector<Weighted>& products, Value first_column) const;

  /// Calls `store` with each two neighbouring accumulators, as a vector.
  void for_each_pair(const Fields& sums, int width,
                     const std::function<void(int row, Value column, Value pair)>& store) const;

 private:
  block::Placement placement(int width) const {
    return block::row_placement(*form_.instruction, {form_.rows, width}, form_.threads);
  }
  block::Mma accumulators(int width, mma::Left left) const;
  void load_rows(int which);
  block::Loader loader(int which, const Pass::Sequence& sequence) const;
  void for_each_piece(const block::SharedTile& tile, const std::function<void(const ir::Address&)>& visit) const;
  void spoil_sums(const Weighted& product, Value first_column) const;

  const Pass& pass_;
  const TensorForm& form_;
  KernelBuilder& builder_;
  DType dtype_;
  block::Group group_;
  /// A compiler keeps a panel's address in the warp's own registers if it sees that all threads agree.
  block::Group warps_;
  int panels_;
  /// How many threads have found something to scrub.
  int findings_;
  std::optional<block::Landings> landings_;
  Fields row_numbers_;
  std::vector<Pass::Row> rows_;
  std::vector<Pass::Span> spans_;
  /// For each operand of the rows, its panels, and the same in registers.
  std::vector<std::vector<block::SharedTile>> row_panels_;
  std::vector<std::vector<block::RegisterTile>> held_;
};

}  // namespace isobit::ops::attention
