#pragma once

#include "ops/attention/kernels/formula.h"

// What every kernel of attention shares: which tile of rows a group has, where its operands lie, and what it sees.
namespace isobit::ops::attention {

/// An array, with its offset and its strides. With no memory it is a number, and with no numbers it is absent.
struct Strided {
  int memory = -1;
  ir::ArgumentList numbers{};

  bool exists() const { return numbers.count > 0; }
  /// Takes the leading coordinates.
  Value index(ir::Builder& builder, std::initializer_list<Value> at) const;
  Value load(ir::Builder& builder, std::initializer_list<Value> at) const;
};

/// What a kernel is specialised for.
struct Geometry {
  /// The rows are keys, with a matrix for each query head. Otherwise a matrix is for a head of keys, and has the
  /// queries of all its heads: each query's heads are neighbours.
  bool is_by_keys;
  int heads_per_key;
  /// Those of q and k, and those of v and the result.
  std::array<int, 2> sizes;
  /// It is 0 without a block table.
  int page_size;
  /// The operands are made of aligned pieces of 16 bytes.
  bool is_even;
  /// Rows may belong to different sequences, or their spans may be in no order.
  bool spans_vary;
  /// Each group takes one run of the columns, and leaves its sums for a later launch to join.
  bool is_split;
  /// The mask's entries for neighbouring columns are neighbours.
  bool is_mask_along_rows;
};

/// The groups count (band, tile, matrix in the band, turn, part). A band's operands fit the cache together.
struct Grid {
  /// Those of one sequence, and those of all.
  Argument heads;
  Argument matrices;
  Argument band;
  Argument tiles;
  /// So many groups take turns among the sequences of a tile.
  Argument turns;
  /// A part is a run of a split pass, or a slice of the gradients.
  Argument parts;
  Argument rows;
  Argument columns;
  Argument granule_bits;
};

struct PassArguments {
  FormulaArguments formula;
  Geometry geometry;
  Grid grid;
  /// The axes of the mask are (sequence, head, row, column).
  Operands<Strided> operands;
  Spans<Strided> spans;
  /// Their axes are (sequence, head, row), and then the part if the pass is split.
  std::array<Strided, 2> results;
};

class Pass {
 public:
  /// A tile has `rows` rows.
  Pass(KernelBuilder& of_builder, const PassArguments& of_arguments, int of_rows);

  KernelBuilder& builder;
  const PassArguments& arguments;
  const Geometry& geometry;
  const Operands<Strided>& operands;
  const Formula formula;
  const int rows;

  Value number(int constant) const { return builder.integer(constant, int32); }
  Value real(double constant, int lanes = 1) const { return builder.constant({formula.dtype, lanes}, constant); }
  Value sequence() const { return sequence_; }
  /// The matrix's head, which is one of the keys unless the rows are keys.
  Value head() const { return head_; }
  Value part() const { return part_; }
  /// The group's number, if turns did not count.
  Value share() const { return share_; }

  /// A query, or a key as one query head sees it.
  struct Row {
    Value head;
    Value index;
  };
  /// Takes a row's number in the tile. Rows past the last repeat it, and are members of no sequence.
  Row row(Value in_tile) const;
  Value index_of(const Strided& x, const Row& row) const { return x.index(builder, {sequence_, row.head, row.index}); }
  /// It has no value if `x` is absent.
  Value load(const Strided& x, const Row& row) const;

  /// A row sees no column outside [first, stop).
  struct Span {
    Value first;
    Value stop;
    /// Its sequence's columns count from here, give or take a multiple of 2^30.
    Value origin{};

    /// Whether it has `column + further`. Calls that differ only in that share all but the last two instructions.
    Value holds(Value column, ir::Input further = 0) const {
      return bits((column - first) + further) < bits(max(stop - first, 0));
    }
  };
  Span span(const Row& row) const;

  /// The tile's rows that belong to one sequence. Blocks of columns count from its origin.
  struct Sequence {
    /// What any of them may see, within the group's part, and what all of them see but for holes.
    Span any{};
    Span all{};
    /// Where the first block starts.
    Value begin{};
    /// These exist if there is a mask.
    Value has_holes{};
    Value granules{};

    /// Whether some row may not see some column of the block that starts here.
    Value is_partial(Value column) const;
    /// Where the run that holds a column starts.
    Value run_of(Value column, int length) const { return column - ((column - any.origin) & (length - 1)); }
  };
  /// Most tiles have one. All threads of the group must call it.
  void for_each_sequence(const std::function<void(const Sequence&)>& visit) const;
  Value is_member(const Sequence& sequence, Value in_tile) const;
  /// Calls `use` unless the mask hides the whole block that starts at this column.
  void unless_hidden(const Sequence& sequence, Value column, const std::function<void()>& use) const;

  struct Sight {
    Value is_seen;
    /// It exists if the mask is of floats.
    Value bias{};
  };
  /// Reads the mask for `column + further`, if that is in the row's span.
  Sight sight(const Row& row, Value column, Value is_in_span, int further = 0) const;

  /// Asks for the mask's entries of the block that starts at this column.
  void prefetch_mask(const Sequence& sequence, Value column) const;

  /// The rows' operands are q and the gradient, or k and v. The columns' are the other two. `which` picks the first or
  /// the second. Each address is for `lanes` elements, and gives zeros past the operand's size.
  ir::Address of_row(int which, const Row& row, Value along, int lanes) const;
  const Strided& column_operand(int which) const;
  /// It is for `column + further`, and gives zeros if no row sees that.
  ir::Address of_column(int which, const Sequence& sequence, Value column, Value along, int lanes,
                        int further = 0) const;
  /// The address of a number of the query that is in this column.
  ir::Address of_query(const Strided& x, const Sequence& sequence, Value column) const;

  /// Stores the row's log-sum-exp, or its totals if the pass is split. Returns what `store_result` needs.
  Value end_row(const Row& row, const Totals& totals, Value guard) const;
  void store_result(const Row& row, Value along, Value weighted, Value normalizer, Value guard) const;
  /// What Formula::gradient needs of each query.
  std::vector<Strided> query_numbers() const;
  /// Finishes a part of the gradient of the rows' first or second operand.
  void store_gradient(int which, const Row& row, Value along, Value sums, Value guard) const;
  /// Stores the gradient of the mask for a pair that is seen, if that is wanted.
  void store_bias_gradient(const Row& row, Value column, Value gradient, Value guard) const;

 private:
  /// Casts and stores a part of a row of `size` elements, if `guard` holds.
  void store(const Strided& to, int size, const Row& row, Value along, Value values, Value guard) const;
  Span unguarded_span(const Row& row) const;
  Sequence whole_tile() const;
  Fields fold_rows(const std::function<Fields(Value in_tile)>& of_row, const block::Combine& combine) const;
  Sequence finished(Sequence sequence) const;

  Value sequence_;
  Value head_;
  Value turn_;
  Value part_;
  Value share_;
  Value first_row_;
  Value row_count_;
  Value column_count_;
};

/// Finishes a split forward pass. Its operands are those that `Pass` has stored.
struct JoinKernel {
  FormulaArguments formula;
  int size;
  int lanes;
  /// See block::RunPartials.
  int levels;
  Argument heads;
  Argument queries;
  Argument items;
  Argument parts;
  Strided sinks;
  /// The weighted values and the totals of each part, and the result and the log-sum-exp.
  std::array<Strided, 2> sources;
  std::array<Strided, 2> results;

  static constexpr int cpu_chunk = 256;
  void build(KernelBuilder& builder) const;
};

}  // namespace isobit::ops::attention
