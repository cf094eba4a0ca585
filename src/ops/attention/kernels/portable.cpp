#include "ops/attention/kernels/portable.h"

#include <numeric>

#include "block/folds.h"

namespace isobit::ops::attention {
namespace {

using block::divide;
using block::FieldsVariable;
using block::OperandPairs;

int cpu_lanes(const Pass& pass) {
  return std::min(16, pass.builder.target.vector_bytes / itemsize(pass.formula.dtype));
}

/// The greatest divisor of `whole` that is at most `limit`, or 1.
int divisor_below(int whole, int limit) {
  while (limit > 1 && whole % limit != 0) --limit;
  return std::max(limit, 1);
}

}  // namespace

PortableTile::PortableTile(const Pass& of_pass, const PortableForm& of_form, int operand_count)
    : pass(of_pass),
      form(of_form),
      builder(pass.builder),
      pitch(form.pitch(builder.is_gpu())),
      piece_(builder.is_gpu() ? 16 / itemsize(pass.formula.order.dtype) : cpu_lanes(pass)),
      stage_(scratch(builder.is_gpu() ? pass.formula.order.dtype : pass.formula.dtype,
                     block_columns * std::max(stage_pitch(0), stage_pitch(1)))),
      firsts_(of_rows([&](const Pass::Row& row) { return pass.span(row).first; })),
      stops_(of_rows([&](const Pass::Row& row) { return pass.span(row).stop; })) {
  builder.leave_room_for(form.resident_groups);
  for (int which = 0; which < operand_count; ++which) load_rows(which);
}

Scratch PortableTile::scratch(DType dtype, int size) const {
  constexpr int small = 1024;
  const bool may_be_large = !builder.is_gpu() || form.is_dynamic;
  return {builder, builder.declare({.space = builder.is_gpu() ? ir::Memory::Space::shared : ir::Memory::Space::local,
                                    .dtype = dtype,
                                    .size = size,
                                    .is_dynamic = may_be_large && size * itemsize(dtype) > small})};
}

Scratch PortableTile::of_rows(const std::function<Value(const Pass::Row&)>& number) const {
  std::optional<Scratch> numbers;
  share(form.rows, [&](Value row, Value /*turn*/) {
    const Value own = number(pass.row(row));
    numbers.emplace(scratch(own.dtype(), form.rows)).put(row, own);
  });
  return *numbers;
}

void PortableTile::share(int count, const std::function<void(Value, Value)>& visit) const {
  const Value thread = builder.is_gpu() ? builder.thread() : pass.number(0);
  const auto in_turn = [&](Value turn) {
    const Value item = turn * builder.threads() + thread;
    count % builder.threads() == 0 ? visit(item, turn) : builder.if_then(item < count, [&] { visit(item, turn); });
  };
  turns(count) == 1 ? in_turn(pass.number(0)) : builder.for_range(0, pass.number(turns(count)), 1, in_turn);
}

void PortableTile::for_each_vector(const std::function<void(Value, Value)>& visit) const {
  share(form.rows / form.lanes, [&](Value item, Value turn) { visit(item * form.lanes, turn); });
}

void PortableTile::for_each_block(const Pass::Sequence& sequence, Value first, Value stop,
                                  const std::function<void(Value)>& visit) const {
  builder.for_range(max(first, sequence.begin), min(stop, sequence.any.stop), block_columns,
                    [&](Value column) { pass.unless_hidden(sequence, column, [&] { visit(column); }); });
}

// A GPU keeps sums in registers only if their places are constants.
void PortableTile::for_each_slab(int which, const std::function<void(Value)>& visit) const {
  if (slabs(which) > (builder.is_gpu() ? 2 : 1)) return builder.for_range(0, pass.number(slabs(which)), 1, visit);
  for (int slab = 0; slab < slabs(which); ++slab) visit(pass.number(slab));
}

void PortableTile::load_rows(int which) {
  const int size = form.padded(pass.geometry.sizes[which]);
  const Scratch& to = row_operands_.emplace_back(scratch(pass.formula.dtype, size * form.rows));
  // A CPU transposes squares in its registers.
  const int together = builder.is_gpu() || form.lanes != piece_ ? 1 : piece_;
  share(form.rows / together * (size / piece_), [&](Value item, Value /*turn*/) {
    const auto [piece, vector] = divide(item, form.rows / together);
    Fields loaded(together);
    for (int i = 0; i < together; ++i) {
      const ir::Address from = pass.of_row(which, pass.row(vector * together + i), piece * piece_, piece_);
      loaded[i] = math::cast(builder.load(from, piece_), pass.formula.dtype);
    }
    if (together > 1) loaded = block::transpose(loaded);
    for (int j = 0; j < piece_; ++j)
      to.put(piece * (piece_ * form.rows) + vector * together, together > 1 ? loaded[j] : extract(loaded[0], j),
             j * form.rows);
  });
}

void PortableTile::stage(int which, const Block& block, Value slab) const {
  const int pieces = width(which) / piece_;
  const bool copies = builder.target.has_async_copies && pass.geometry.is_even;
  // A thread's loads come before its stores, so that they are in flight together.
  const int at_once =
      builder.is_gpu() ? divisor_below(block_columns, std::min(turns(block_columns * pieces), 16)) : pieces;
  const int lines = builder.is_gpu() ? block_columns / at_once : block_columns;
  builder.barrier();
  share(block_columns * pieces / at_once, [&](Value item, Value /*turn*/) {
    const auto [line, piece] = divide(item, block_columns * pieces / at_once / lines);
    std::vector<std::pair<Value, Value>> moves;
    for (int i = 0; i < at_once; ++i) {
      const int further = builder.is_gpu() ? i * lines : 0;
      const Value along = (builder.is_gpu() ? piece : pass.number(i)) * piece_;
      const Value place = (line * stage_pitch(which) + along) + further * stage_pitch(which);
      const ir::Address from = pass.of_column(which, block.sequence, block.first_column + line,
                                              slab * width(which) + along, piece_, further);
      if (copies) {
        builder.copy_async({stage_.memory, place}, from);
      } else {
        moves.emplace_back(place, builder.load(from, piece_));
      }
    }
    for (const auto& [place, loaded] : moves)
      stage_.put(place, math::cast(loaded, builder.kernel().memories[stage_.memory].dtype));
  });
  if (copies) {
    builder.commit_copies();
    builder.wait_copies(0);
  }
  builder.barrier();
}

block::Feed PortableTile::first_feed(int which, Value slab, const Fields& columns, const Fields& rows) const {
  const auto fetch = [=, this](Value k, int count) {
    const int lanes = std::min(count, piece_);
    const auto place = [&](Value base) { return convert(base, k.dtype()); };
    std::vector<OperandPairs> steps;
    for (int first = 0; first < count; first += lanes) {
      const auto load = [&](Value column) { return stage_.get(place(column) * stage_pitch(which) + k, lanes, first); };
      const Fields loaded = block::per_field(load, columns);
      for (int j = 0; j < lanes; ++j) {
        const auto element = [&](Value vector) { return math::cast(extract(vector, j), pass.formula.dtype); };
        const auto of_row = [&](Value row) {
          return row_operands_[which].get((place(slab) * width(which) + k) * form.rows + place(row), form.first.lanes,
                                          (first + j) * form.rows);
        };
        steps.push_back(block::outer(block::per_field(element, loaded), block::per_field(of_row, rows)));
      }
    }
    return steps;
  };
  return {builder.is_gpu() ? (form.rows > 4 ? 8 : 16) : 1, fetch};
}

void PortableTile::first_product(int which, const Block& to, const std::function<Value(Value)>& use) const {
  const int across = form.rows / (form.first.vectors * form.first.lanes);
  const int down = block_columns / form.first.columns;
  const int count = form.first.columns * form.first.vectors;
  // Neighbouring threads take neighbouring columns and vectors.
  const auto for_each_item = [&](const std::function<void(const Fields&, const Fields&, Value place)>& visit) {
    share(down * across, [&](Value item, Value turn) {
      const auto [column, vector] = divide(item, across);
      Fields columns(form.first.columns);
      Fields rows(form.first.vectors);
      for (int i = 0; i < length(columns); ++i)
        columns[i] = builder.is_gpu() ? column + i * down : column * length(columns) + i;
      for (int i = 0; i < length(rows); ++i) rows[i] = (vector + i * across) * form.first.lanes;
      visit(columns, rows, turn * (count * form.first.lanes));
    });
  };
  const auto store = [&](const Fields& columns, const Fields& rows, const Fields& sums) {
    for (int i = 0; i < count; ++i)
      to.scratch.put(to.start + columns[i / length(rows)] * pitch + rows[i % length(rows)], use(sums[i]));
  };
  const auto extended = [&](Value slab, const Fields& columns, const Fields& rows, const Fields& before) {
    const FieldsVariable sums(before);
    const DType index = builder.is_gpu() ? int32 : int64;
    const bool needs_steps = builder.is_gpu() && !pass.formula.is_one_pass();
    Value depth =
        builder.integer(needs_steps ? width(which) : std::min(pass.geometry.sizes[which], width(which)), index);
    if (!needs_steps) depth = select(to.first_column + columns[0] < to.sequence.any.stop, depth, 0);
    extend_chains(pass.formula.order, sums, depth.like(0), depth, first_feed(which, slab, columns, rows));
    return sums.get();
  };

  if (slabs(which) == 1) {
    stage(which, to, pass.number(0));
    for_each_item([&](const Fields& columns, const Fields& rows, Value /*place*/) {
      store(columns, rows, extended(pass.number(0), columns, rows, Fields(count, pass.real(0, form.first.lanes))));
    });
    return builder.barrier();
  }
  const int runs =
      pass.formula.is_one_pass() ? 1 : static_cast<int>(ceil_div(pass.geometry.sizes[which], block::matmul_run));
  const int slabs_in_run = block::matmul_run / width(which);
  const Chains chains(*this, turns(down * across) * count * form.first.lanes, form.first.lanes,
                      floor_log2(ceil_pow2(runs)));
  for_each_slab(which, [&](Value slab) {
    stage(which, to, slab);
    for_each_item([&](const Fields& columns, const Fields& rows, Value place) {
      chains.put(place, extended(slab, columns, rows, chains.get(place, count)));
    });
    if (runs == 1) return;
    const auto [run, within] = divide(slab, slabs_in_run);
    builder.if_then((within == slabs_in_run - 1) | (slab == slabs(which) - 1),
                    [&] { chains.end_run(run, pass.number(runs)); });
  });
  for_each_item([&](const Fields& columns, const Fields& rows, Value place) {
    Fields sums(count);
    for (int i = 0; i < count; ++i) sums[i] = chains.total(place + i * form.first.lanes);
    store(columns, rows, sums);
  });
  builder.barrier();
}

void PortableTile::for_each_pair(const Block& block, bool always_reads_mask,
                                 const std::function<void(const Pair&)>& visit) const {
  const auto by_vectors = [&] {
    share(block_columns * form.rows / form.lanes, [&](Value item, Value /*turn*/) {
      const auto [line, row] = divide(item * form.lanes, form.rows);
      const Value column = block.first_column + line;
      visit({line * pitch + row, row, column, form.lanes, {span(row, form.lanes).holds(column)}});
    });
  };
  const auto by_the_mask = [&] {
    const int readers = builder.is_gpu() ? std::clamp(builder.threads() / form.rows, 8, block_columns) : 1;
    share(form.rows * readers, [&](Value item, Value /*turn*/) {
      const auto [row, first] = divide(item, readers);
      const Pass::Row own = pass.row(row);
      builder.for_range(first, pass.number(block_columns), readers, [&](Value line) {
        const Value column = block.first_column + line;
        visit({line * pitch + row, row, column, 1, pass.sight(own, column, span(row, 1).holds(column))});
      });
    });
  };
  if (always_reads_mask) return by_the_mask();
  pass.operands.mask.exists() ? builder.if_then(block.sequence.has_holes, by_the_mask, by_vectors) : by_vectors();
}

PortableTile::Chains::Chains(const PortableTile& tile, int size, int lanes, int levels)
    : size_(size),
      lanes_(lanes),
      live_{tile.builder, tile.builder.declare({.space = ir::Memory::Space::local,
                                                .dtype = tile.pass.formula.dtype,
                                                .size = size,
                                                .is_dynamic = !tile.builder.is_gpu()})} {
  if (levels > 0) partials_.emplace(tile.builder, tile.pass.formula.dtype, size, levels, !tile.builder.is_gpu());
  tile.builder.for_range(0, tile.pass.number(size), lanes,
                         [&](Value place) { live_.put(place, tile.pass.real(0, lanes)); });
}

Fields PortableTile::Chains::get(Value place, int count) const {
  Fields sums(count);
  for (int i = 0; i < count; ++i) sums[i] = live_.get(place, lanes_, i * lanes_);
  return sums;
}

void PortableTile::Chains::put(Value place, const Fields& sums) const {
  for (int i = 0; i < length(sums); ++i) live_.put(place, sums[i], i * lanes_);
}

void PortableTile::Chains::end_run(Value run, Value runs) const {
  if (!partials_) return;
  const int count = divisor_below(size_ / lanes_, live_.builder.is_gpu() ? 16 : 8);
  live_.builder.for_range(0, run.like(size_), count * lanes_, [&](Value place) {
    const Fields sums = get(place, count);
    partials_->push(run, runs, place, sums);
    put(place, Fields(count, sums[0].like(0)));
  });
}

PortableTile::Sums::Sums(const PortableTile& tile, int which, int levels)
    : tile_(tile),
      which_(which),
      width_(tile.width(which)),
      lanes_(tile.builder.is_gpu() ? std::clamp(tile.form.second.elements / tile.form.second.rows, 1,
                                                16 / itemsize(tile.pass.formula.dtype))
                                   : tile.piece_),
      rows_(tile.form.second.rows),
      vectors_(divisor_below(width_ / lanes_, tile.form.second.elements / (rows_ * lanes_))),
      items_(tile.form.rows / rows_ * width_ / (vectors_ * lanes_)),
      chains_(tile, tile.slabs(which) * tile.turns(items_) * rows_ * vectors_ * lanes_, lanes_, levels) {}

void PortableTile::Sums::for_each_item(Value slab, const std::function<void(Value, Value, Value)>& visit) const {
  tile_.share(items_, [&](Value item, Value turn) {
    const auto [down, across] = divide(item, width_ / (vectors_ * lanes_));
    visit(down * rows_, across * (vectors_ * lanes_),
          (slab * tile_.turns(items_) + turn) * (rows_ * vectors_ * lanes_));
  });
}

/// If it is careful, a row takes zeros in place of a column that it does not see.
void PortableTile::Sums::extend(const FieldsVariable& sums, const Block& weights, Value row, Value along,
                                bool is_careful) const {
  const Pass& pass = tile_.pass;
  const DType index = tile_.builder.is_gpu() ? int32 : int64;
  const int together = tile_.builder.is_gpu() ? std::min(rows_, tile_.form.first.lanes) : 1;
  const auto factors = [&](Value line, int ahead) {
    Fields values(vectors_);
    const Value place = line * tile_.stage_pitch(which_) + convert(along, index);
    for (int i = 0; i < vectors_; ++i)
      values[i] = math::cast(tile_.stage_.get(place, lanes_, ahead * tile_.stage_pitch(which_) + i * lanes_),
                             pass.formula.dtype);
    OperandPairs pairs;
    Value loaded;
    for (int r = 0; r < rows_; ++r) {
      if (r % together == 0)
        loaded = weights.scratch.get(line * tile_.pitch + convert(weights.start + row, index), together,
                                     ahead * tile_.pitch + r);
      const Value column = weights.first_column + convert(line, int32);
      const Value is_seen =
          is_careful ? pass.sight(pass.row(row + r), column, tile_.span(row + r, 1).holds(column)).is_seen : Value();
      for (const Value value : values)
        pairs.emplace_back(extract(loaded, r % together), is_careful ? select(is_seen, value, 0) : value);
    }
    return pairs;
  };
  const auto fetch = [&](Value line, int count) {
    std::vector<OperandPairs> steps(count);
    for (int j = 0; j < count; ++j) steps[j] = factors(line, j);
    return steps;
  };
  const bool takes_steps = tile_.builder.is_gpu() && !is_careful && !pass.formula.is_one_pass();
  const Value lines = takes_steps
                          ? pass.number(block_columns)
                          : convert(min(weights.sequence.any.stop - weights.first_column, block_columns), index);
  extend_chains(pass.formula.order, sums, lines.like(0), lines, {takes_steps ? 8 : 1, fetch});
}

void PortableTile::Sums::add(const Block& weights) const {
  KernelBuilder& builder = tile_.builder;
  tile_.for_each_slab(which_, [&](Value slab) {
    tile_.stage(which_, weights, slab);
    for_each_item(slab, [&](Value row, Value along, Value place) {
      const FieldsVariable sums(chains_.get(place, rows_ * vectors_));
      extend(sums, weights, row, along, false);
      // A hidden column has a weight of 0. That changes nothing unless its values are not finite, which gives NaN.
      builder.if_then(weights.sequence.is_partial(weights.first_column), [&] {
        const Fields all = sums.get();
        builder.if_rarely(any(is_nan(std::reduce(all.begin() + 1, all.end(), all[0]))), [&] {
          sums.set(chains_.get(place, rows_ * vectors_));
          extend(sums, weights, row, along, true);
        });
      });
      chains_.put(place, sums.get());
    });
  });
}

void PortableTile::Sums::for_each(const std::function<void(Value, Value, Value)>& visit) const {
  tile_.for_each_slab(which_, [&](Value slab) {
    for_each_item(slab, [&](Value row, Value along, Value place) {
      const auto in_row = [&](Value r) {
        for (int i = 0; i < vectors_; ++i)
          visit(row + r, slab * width_ + along + i * lanes_, place + (r * vectors_ + i) * lanes_);
      };
      if (!tile_.builder.is_gpu()) return tile_.builder.for_range(0, row.like(rows_), 1, in_row);
      for (int r = 0; r < rows_; ++r) in_row(row.like(r));
    });
  });
}

}  // namespace isobit::ops::attention
