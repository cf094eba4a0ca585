#pragma once

#include <optional>

#include "ops/attention/kernels/pass.h"

// Attention without matrix instructions, for CPUs and GPUs. A group keeps a block's scores in scratch memory, with the
// rows as the innermost axis. So a vector has several rows, and no row's numbers need to cross lanes.
namespace isobit::ops::attention {

/// How such a kernel cuts its work. The sizes are powers of two.
struct PortableForm {
  int rows;
  int threads;
  /// How many rows make a vector between the products.
  int lanes;
  /// A thread's share of a first product: some columns, by some vectors of rows.
  struct {
    int columns;
    int vectors;
    int lanes;
  } first;
  /// Its share of a second product has so many rows, and at most so many elements in all.
  struct {
    int rows;
    int elements;
  } second;
  /// The columns' operands are staged at most this many elements at a time.
  int slab;
  /// The tree order goes through the keys twice, and keeps the scores of this many blocks in between.
  int kept_blocks = 1;
  /// See block::RunPartials. A sequence has at most half as many runs as they allow.
  int levels = 0;
  /// A GPU's scratch is past `plain_shared_bytes`.
  bool is_dynamic = false;
  int resident_groups = 0;
  /// A column's weights. The padding spreads a GPU's accesses over the banks.
  int pitch(bool is_gpu) const { return rows + (is_gpu && rows > first.lanes ? first.lanes : 0); }
  /// An operand's size, with the zeros that fill its last slab.
  int padded(int size) const {
    return static_cast<int>(size <= slab ? std::max<int64_t>(round_up(size, 16), 16) : round_up(size, slab));
  }
};

struct PortableForward {
  PassArguments arguments;
  PortableForm form;
  /// A split pass in the tree order takes two launches. The first leaves each group's scores in one memory, and their
  /// greatest in another.
  enum class Phase : std::uint8_t { whole, scores, sums } phase = Phase::whole;
  int scores = -1;
  int tops = -1;

  void build(KernelBuilder& builder) const;
};

struct PortableBackward {
  PassArguments arguments;
  PortableForm form;

  void build(KernelBuilder& builder) const;
};

/// Memory of the group, or of the thread, that is accessed in aligned vectors.
struct Scratch {
  KernelBuilder& builder;
  int memory;

  Value get(Value index, int lanes, int further = 0) const { return builder.load(at(index, further), lanes); }
  void put(Value index, Value value, int further = 0) const { builder.store(at(index, further), value); }

 private:
  ir::Address at(Value index, int further) const {
    return {.memory = memory,
            .index = (builder.is_gpu() ? index : convert(index, int64)) + further,
            .hints = {.aligned = true}};
  }
};

/// Every thread of the group must reach each call.
class PortableTile {
 public:
  /// Loads the first `operand_count` of the rows' operands.
  PortableTile(const Pass& of_pass, const PortableForm& of_form, int operand_count);

  const Pass& pass;
  const PortableForm& form;
  KernelBuilder& builder;
  const int pitch;

  Scratch scratch(DType dtype, int size) const;
  /// Scratch with a number for each row.
  Scratch of_rows(const std::function<Value(const Pass::Row&)>& number) const;

  /// Gives the items below `count` to the threads in turns.
  void share(int count, const std::function<void(Value item, Value turn)>& visit) const;
  int turns(int count) const { return static_cast<int>(ceil_div(count, builder.threads())); }
  /// Gives each vector of rows to one thread, always the same.
  void for_each_vector(const std::function<void(Value row, Value turn)>& visit) const;
  /// Visits the blocks in [first, stop) that the mask does not hide.
  void for_each_block(const Pass::Sequence& sequence, Value first, Value stop,
                      const std::function<void(Value first_column)>& visit) const;

  /// A block's numbers, which start at `start` of some scratch.
  struct Block {
    const Pass::Sequence& sequence;
    Value first_column;
    const Scratch& scratch;
    Value start;
  };

  /// Stores `use` of the products of an operand of the rows and the same operand of the columns.
  void first_product(int which, const Block& to, const std::function<Value(Value)>& use) const;

  struct Pair {
    /// It counts from the start of the block.
    Value place;
    Value row;
    Value column;
    int lanes;
    Pass::Sight sight;
  };
  /// Visits a block's pairs by vectors, or one at a time where it reads the mask.
  void for_each_pair(const Block& block, bool always_reads_mask, const std::function<void(const Pair&)>& visit) const;

  /// Sums in the threads' own memory. In the tree order they may be cut into runs.
  class Chains {
   public:
    /// They start as zeros.
    Chains(const PortableTile& tile, int size, int lanes, int levels);

    Fields get(Value place, int count) const;
    void put(Value place, const Fields& sums) const;
    /// If the first run's number is not 0, `skip_runs` must come before it.
    void skip_runs() const { partials_->clear(lanes_); }
    void end_run(Value run, Value runs) const;
    Value total(Value place) const { return partials_ ? partials_->total(place, lanes_) : live_.get(place, lanes_); }

   private:
    int size_;
    int lanes_;
    Scratch live_;
    std::optional<block::RunPartials> partials_;
  };

  /// The sums of second products, with an operand of the columns.
  class Sums {
   public:
    Sums(const PortableTile& tile, int which, int levels = 0);

    void add(const Block& weights) const;
    /// Visits the thread's vectors. Those of two Sums of one operand have the same places in their chains.
    void for_each(const std::function<void(Value row, Value column, Value place)>& visit) const;
    const Chains& chains() const { return chains_; }

   private:
    void for_each_item(Value slab, const std::function<void(Value row, Value along, Value place)>& visit) const;
    void extend(const block::FieldsVariable& sums, const Block& weights, Value row, Value along, bool is_careful) const;

    const PortableTile& tile_;
    int which_;
    int width_;
    int lanes_;
    int rows_;
    int vectors_;
    int items_;
    Chains chains_;
  };

 private:
  int width(int which) const { return std::min(form.padded(pass.geometry.sizes[which]), form.slab); }
  int slabs(int which) const { return form.padded(pass.geometry.sizes[which]) / width(which); }
  int stage_pitch(int which) const { return width(which) + (builder.is_gpu() ? piece_ : 0); }
  void for_each_slab(int which, const std::function<void(Value slab)>& visit) const;
  void load_rows(int which);
  void stage(int which, const Block& block, Value slab) const;
  block::Feed first_feed(int which, Value slab, const Fields& columns, const Fields& rows) const;
  Pass::Span span(Value row, int lanes) const { return {firsts_.get(row, lanes), stops_.get(row, lanes)}; }

  /// The elements that one access moves between an operand and the stage.
  int piece_;
  /// A slab of a block of columns. A GPU leaves 16-bit floats as they are.
  Scratch stage_;
  Scratch firsts_;
  Scratch stops_;
  std::vector<Scratch> row_operands_;
};

}  // namespace isobit::ops::attention
