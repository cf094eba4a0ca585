#include "ops/attention/kernels/pass.h"

#include "block/group.h"

namespace isobit::ops::attention {

using block::both;
using block::divide;

namespace {

/// The address of `lanes` elements of a row of `size`, which gives zeros past its end.
ir::Address cut_off(int memory, Value start, Value along, int size, int lanes, Value guard, bool is_even) {
  // No kernel pads a row of such a size.
  const Value is_inside = size >= block_columns && size == ceil_pow2(size) ? Value() : along < size;
  ir::Address address{memory, start + convert(along, int64), {}, both(guard, is_inside), {.aligned = is_even}};
  if (size % lanes != 0) address.guard = convert(guard.exists() ? select(guard, size - along, 0) : size - along, int64);
  return address;
}

}  // namespace

Value Strided::index(ir::Builder& builder, std::initializer_list<Value> at) const {
  Value sum = builder.argument({numbers.first});
  for (int axis = 0; axis < std::min(length(at), numbers.count - 1); ++axis)
    sum = sum + convert(at.begin()[axis], int64) * builder.argument({numbers.first + 1 + axis});
  return sum;
}

Value Strided::load(ir::Builder& builder, std::initializer_list<Value> at) const {
  if (!exists()) return {};
  return memory < 0 ? index(builder, at) : builder.load({memory, index(builder, at)});
}

Pass::Pass(KernelBuilder& of_builder, const PassArguments& of_arguments, int of_rows)
    : builder(of_builder),
      arguments(of_arguments),
      geometry(arguments.geometry),
      operands(arguments.operands),
      formula(builder, arguments.formula),
      rows(of_rows) {
  const Grid& grid = arguments.grid;
  const auto count = [&](Argument which) { return builder.argument(which, int32); };
  auto [whole, part] = divide(builder.group_id(int32), count(grid.parts));
  if (geometry.spans_vary) std::tie(whole, turn_) = divide(whole, count(grid.turns));
  share_ = convert(whole * count(grid.parts) + part, int64);
  const auto [band, in_band] = divide(whole, count(grid.band) * count(grid.tiles));
  const Value first_matrix = band * count(grid.band);
  const auto [tile, matrix] = divide(in_band, min(count(grid.band), count(grid.matrices) - first_matrix));
  std::tie(sequence_, head_) = divide(first_matrix + matrix, count(grid.heads));
  part_ = part;
  // Under a causal mask the last queries and the first keys take longest, so they start first.
  first_row_ = convert(geometry.is_by_keys ? tile : count(grid.tiles) - 1 - tile, int64) * rows;
  row_count_ = builder.argument(grid.rows);
  column_count_ = builder.argument(grid.columns);
}

Pass::Row Pass::row(Value in_tile) const {
  const Value own = convert(min(convert(in_tile, int64), row_count_ - 1 - first_row_), int32);
  if (geometry.is_by_keys) return {head_, convert(first_row_, int32) + own};
  const auto [first_query, first_head] = divide(first_row_, geometry.heads_per_key);
  const auto [query, head] = divide(convert(first_head, int32) + own, geometry.heads_per_key);
  return {head_ * geometry.heads_per_key + head, convert(first_query, int32) + query};
}

Value Pass::load(const Strided& x, const Row& row) const { return x.load(builder, {sequence_, row.head, row.index}); }

Pass::Span Pass::unguarded_span(const Row& row) const {
  const Spans<Value> own = arguments.spans.converted([&](const Strided& x) { return load(x, row); });
  const auto clamped = [&](Value column) { return min(max(column, 0), column_count_); };
  const Value place = min(max(own.place, -unlimited / 2), unlimited / 2) + convert(row.index, int64);
  const Value start = clamped(own.start);
  return {.first = convert(clamped(max(start, place - own.before)), int32),
          .stop = convert(clamped(min(own.stop, place + own.after + 1)), int32),
          .origin = convert((start - own.evicted) & (most_length - 1), int32)};
}

Pass::Span Pass::span(const Row& row) const {
  Span own = unguarded_span(row);
  if (!geometry.is_by_keys) return own;
  const Value index = convert(row.index, int64);
  const Value is_real = (index >= load(arguments.spans.first_row, row)) & (index < load(arguments.spans.row_stop, row));
  own.stop = select(is_real, own.stop, 0);
  return own;
}

Value Pass::Sequence::is_partial(Value column) const {
  const Value is_cut = (column < all.first) | (column + block_columns > all.stop);
  return has_holes.exists() ? is_cut | has_holes : is_cut;
}

Pass::Sequence Pass::finished(Sequence sequence) const {
  Span& any = sequence.any;
  if (geometry.is_split) {
    const int length = run_length(formula.order);
    const Value run = sequence.run_of(any.first, length) + part_ * length;
    any.first = max(any.first, run);
    any.stop = min(any.stop, run + length);
  }
  sequence.begin = sequence.run_of(any.first, block_columns);
  any.stop = select(any.first < any.stop, any.stop, sequence.begin);
  // A compiler then keeps these in the warp's own registers, and does not work them out again for every block.
  for (Value* each : {&any.first, &any.stop, &any.origin, &sequence.all.first, &sequence.all.stop, &sequence.begin})
    *each = uniform(*each);
  return sequence;
}

// The spans move forward from row to row, so those at the tile's ends say all.
Pass::Sequence Pass::whole_tile() const {
  Row low = row(number(0));
  Row high = row(number(rows - 1));
  Sequence tile{.all = {span(high).first, min(span(low).stop, span(high).stop)}};
  if (geometry.is_by_keys) {
    const auto clamped = [&](const Strided& bound) {
      return convert(min(max(load(bound, low), 0), row_count_), int32);
    };
    const Span real{clamped(arguments.spans.first_row), clamped(arguments.spans.row_stop)};
    const Value has_rows = max(low.index, real.first) < min(high.index + 1, real.stop);
    low.index = select(has_rows, max(low.index, real.first), low.index);
    high.index = select(has_rows, min(high.index, real.stop - 1), high.index);
    tile.any = {unguarded_span(low).first, select(has_rows, unguarded_span(high).stop, 0), unguarded_span(low).origin};
  } else {
    tile.any = {span(low).first, span(high).stop, span(low).origin};
  }
  if (operands.mask.exists()) {
    tile.has_holes = load(arguments.spans.has_holes, low) != 0;
    tile.granules = convert(load(arguments.spans.granules, low), int32);
  }
  return tile;
}

/// Every thread gets the result. `combine` is idempotent, and takes any order.
Fields Pass::fold_rows(const std::function<Fields(Value)>& of_row, const block::Combine& combine) const {
  const Target& target = builder.target;
  const int lanes = target.has_shuffles ? std::min({target.warp_size, builder.threads(), rows}) : 1;
  const Value lane = builder.thread() & (lanes - 1);
  const block::FieldsVariable folded(of_row(lane));
  builder.for_range(lanes, number(rows), lanes,
                    [&](Value first) { folded.set(combine(folded.get(), of_row(first + lane))); });
  Fields all = folded.get();
  for (int distance = 1; distance < lanes; distance *= 2) all = combine(all, block::exchanged(all, distance));
  return all;
}

void Pass::for_each_sequence(const std::function<void(const Sequence&)>& visit) const {
  if (!geometry.spans_vary) return visit(finished(whole_tile()));
  // The fields are the least origin above the last sequence's, the greatest origin, and then those of a Sequence.
  const auto combine = [](const Fields& a, const Fields& b) {
    const Fields together{a[0],        a[1],       min(a[2], b[2]), max(a[3], b[3]), max(a[4], b[4]), min(a[5], b[5]),
                          a[6] | b[6], a[7] | b[7]};
    Fields least = block::choose(a[0] == b[0], together, block::choose(a[0] < b[0], a, b));
    least[1] = max(a[1], b[1]);
    return least;
  };
  const ir::Variable done(number(-1));
  const ir::Variable last(number(0));
  const ir::Variable wait(turn_);
  const auto of_row = [&](Value in_tile) {
    const Row own = row(in_tile);
    const auto [first, stop, origin] = span(own);
    return Fields{select(origin > done.get(), origin, most_length),
                  origin,
                  select(first < stop, first, most_length),
                  select(first < stop, stop, 0),
                  first,
                  stop,
                  convert(load(arguments.spans.has_holes, own), int32),
                  convert(load(arguments.spans.granules, own), int32)};
  };
  // It passes over the sequences of the other turns.
  const block::FieldsVariable found(Fields(8, number(0)));
  const auto find_next = [&] {
    builder.while_loop([&] { return (wait.get() >= 0) & (done.get() < last.get()); },
                       [&] {
                         found.set(block::per_field(ir::uniform, fold_rows(of_row, combine)));
                         done.set(found.get()[0]);
                         last.set(found.get()[1]);
                         wait.set(wait.get() - 1);
                       });
    return wait.get() < 0;
  };
  builder.while_loop(find_next, [&] {
    const Fields own = found.get();
    Sequence sequence{.any = {min(own[2], own[3]), own[3], own[0]}, .all = {own[4], own[5]}};
    if (operands.mask.exists()) std::tie(sequence.has_holes, sequence.granules) = std::pair(own[6] != 0, own[7]);
    visit(finished(sequence));
    builder.barrier();
    wait.set(builder.argument(arguments.grid.turns, int32) - 1);
  });
}

Value Pass::is_member(const Sequence& sequence, Value in_tile) const {
  const Value exists = convert(in_tile, int64) < row_count_ - first_row_;
  return geometry.spans_vary ? exists & (span(row(in_tile)).origin == sequence.any.origin) : exists;
}

void Pass::unless_hidden(const Sequence& sequence, Value column, const std::function<void()>& use) const {
  if (!sequence.granules.exists()) return use();
  const auto bit_of = [&](Value slot) {
    const Value granule = bits(slot) >> builder.argument(arguments.grid.granule_bits, uint32);
    return granule.like(1) << granule;
  };
  const Value last = bit_of(min(column + block_columns, sequence.any.stop) - 1);
  const Value is_seen = (bits(sequence.granules) & (last + last - bit_of(max(column, sequence.any.first)))) != 0;
  builder.if_then(is_seen, use);
}

Pass::Sight Pass::sight(const Row& row, Value column, Value is_in_span, int further) const {
  const Strided& mask = operands.mask;
  if (!mask.exists()) return {is_in_span};
  const Value stride = geometry.is_mask_along_rows ? builder.integer(1) : builder.argument({mask.numbers.first + 4});
  const Value entry = builder.load(
      {mask.memory, index_of(mask, row) + convert(column, int64) * stride + stride * further, {}, is_in_span});
  if (!is_float(entry.dtype())) return {entry != 0};
  const Value bias = math::cast(entry, formula.dtype);
  // A NaN hides nothing, so that it shows in the result.
  const Value is_hidden = math::cast(entry, widened(entry.dtype())) <= least_finite(entry.dtype());
  return {is_in_span & !is_hidden, bias};
}

// Whichever of the two axes is contiguous, a cache line holds about as much of it as a block has.
void Pass::prefetch_mask(const Sequence& sequence, Value column) const {
  const Strided& mask = operands.mask;
  if (!mask.exists()) return;
  builder.if_then(sequence.has_holes & (column < sequence.any.stop), [&] {
    const Value thread = builder.thread();
    const Row own = row(geometry.is_by_keys ? number(0) : thread & (rows - 1));
    const Value along = geometry.is_by_keys ? thread & (block_columns - 1) : number(0);
    builder.prefetch(mask.memory, mask.index(builder, {sequence_, own.head, own.index, column + along}));
  });
}

ir::Address Pass::of_row(int which, const Row& row, Value along, int lanes) const {
  const Strided& x =
      geometry.is_by_keys ? (which == 0 ? operands.k : operands.v) : (which == 0 ? operands.q : operands.gradient);
  const Value head = geometry.is_by_keys ? divide(row.head, geometry.heads_per_key).first : row.head;
  return cut_off(x.memory, index_of(x, {head, row.index}), along, geometry.sizes[which], lanes, {},
                 geometry.is_even && builder.is_gpu());
}

const Strided& Pass::column_operand(int which) const {
  if (geometry.is_by_keys) return which == 0 ? operands.q : operands.gradient;
  return which == 0 ? operands.k : operands.v;
}

ir::Address Pass::of_column(int which, const Sequence& sequence, Value column, Value along, int lanes,
                            int further) const {
  const Strided& x = column_operand(which);
  const Value is_seen = sequence.any.holds(column, further);
  const Value stride = builder.argument({x.numbers.first + 3});
  Value start = x.index(builder, {sequence_, head_, column}) + stride * further;
  if (geometry.page_size > 0) {
    const Strided& table = operands.block_table;
    const auto [entry, slot] = divide(column + further, geometry.page_size);
    const Value page = builder.load({table.memory, table.index(builder, {sequence_, entry}), {}, is_seen});
    start = x.index(builder, {page, head_, slot});
  }
  return cut_off(x.memory, start, along, geometry.sizes[which], lanes, is_seen, geometry.is_even && builder.is_gpu());
}

ir::Address Pass::of_query(const Strided& x, const Sequence& sequence, Value column) const {
  return {x.memory, index_of(x, {head_, column}), {}, sequence.any.holds(column)};
}

void Pass::store(const Strided& to, int size, const Row& row, Value along, Value values, Value guard) const {
  const Value start =
      geometry.is_split ? to.index(builder, {sequence_, row.head, row.index, part_}) : index_of(to, row);
  builder.store(cut_off(to.memory, start, along, size, values.lanes(), guard, size % values.lanes() == 0),
                math::cast(values, builder.kernel().memories[to.memory].dtype));
}

Value Pass::end_row(const Row& row, const Totals& totals, Value guard) const {
  const Strided& to = arguments.results[1];
  if (geometry.is_split) {
    const Fields record{totals.top, totals.divisor, totals.sum};
    for (int field = 0; field < length(record); ++field)
      store(to, length(record), row, number(field), record[field], guard);
    return totals.top;
  }
  const Formula::Ending ending = formula.end(totals, load(operands.sinks, row));
  if (to.exists()) store(to, 1, row, number(0), ending.lse, guard);
  return ending.normalizer;
}

void Pass::store_result(const Row& row, Value along, Value weighted, Value normalizer, Value guard) const {
  store(arguments.results[0], geometry.sizes[1], row, along,
        geometry.is_split ? canonical(weighted) : formula.result(weighted, normalizer), guard);
}

std::vector<Strided> Pass::query_numbers() const {
  std::vector all{operands.lse, operands.delta};
  if (formula.has_dropout) all.push_back(operands.seeds);
  return all;
}

void Pass::store_gradient(int which, const Row& row, Value along, Value sums, Value guard) const {
  store(arguments.results[which], geometry.sizes[which], row, along,
        which == 0 ? formula.scaled_gradient(sums) : formula.value_gradient(sums), guard);
}

void Pass::store_bias_gradient(const Row& row, Value column, Value gradient, Value guard) const {
  const Strided& to = arguments.results[1];
  builder.store({to.memory, to.index(builder, {sequence_, row.head, row.index, column}), {}, guard}, gradient + 0.0);
}

}  // namespace isobit::ops::attention
