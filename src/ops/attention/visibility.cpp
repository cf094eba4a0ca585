#include "ops/attention/visibility.h"

#include "bridge/arrays.h"
#include "isobit/creation.h"
#include "isobit/random.h"
#include "isobit/sorting.h"
#include "ops/indexing/device_checks.h"
#include "ops/indexing/selection.h"

namespace isobit::ops::attention {
namespace {

Array running(const math::Reduction& extreme, const Array& x) {
  return Array(graph::scan(extreme, {x.impl()}, x.ndim() - 1));
}

Array least_from_here(const Array& x) { return flip(running(math::min_reduction, flip(x, Axes{-1})), Axes{-1}); }

constexpr int half = 32;
constexpr auto low_half = static_cast<int64_t>(low_bits(half));

math::Fields join_surveys(const math::Fields& a, const math::Fields& b) {
  return {min(a[0], b[0]), max(a[1], b[1]), ((a[2] | b[2]) & ~low_half) | ((a[2] + b[2]) & low_half)};
}

math::Number finish_survey(const math::Fields& all) {
  const auto wide = [](ir::Value x) { return math::cast(x, int64); };
  const ir::Value has_holes = convert(all[2], int32) < all[1] - all[0];
  return {bitcast(wide(all[1]) << half | wide(all[0]), float64),
          bitcast((all[2] & ~low_half) | wide(has_holes), float64)};
}

/// Sums up a row of a mask in one pass. Its fields are where the seen columns start and stop, and a word with their
/// granules above the count of those that have no bias. It gives a Survey as four int32, in the bits of a complex128.
const math::Reduction survey_reduction{
    .name = "survey",
    .combine = join_surveys,
    .identity = [](DType /*dtype*/, int field) { return field == 0 ? uint64_t{most_length} : 0; },
    .project = finish_survey};

/// Takes elements along the last axis. The other axes broadcast.
Array pick(const Array& x, const Array& places) { return bridge::take_in_range(x, places, -1); }

}  // namespace

Visibility::Visibility(const Inputs& inputs)
    : inputs_(inputs),
      before_(std::min(inputs.options.window.value_or(unlimited), unlimited) - 1),
      after_(inputs.options.causal ? 0 : before_) {
  const nn::AttentionOptions& options = inputs.options;
  if (options.offsets) packed_queries_ = packing("offsets", *options.offsets, inputs.queries);
  keys = inputs.slots * (options.block_table ? packed_ : 1);
  require(keys < most_length, "{}: the block table has {} slots, which reach the limit of 2^30; give fewer pages",
          inputs.op, keys);
  if (options.offsets && options.block_table) {
    const Array starts = reshape(numbers(packed_), {1, packed_}) * inputs.slots;
    packed_keys_ = Packing{starts, starts + inputs.slots};
  } else if (options.key_offsets) {
    packed_keys_ = packing("key_offsets", *options.key_offsets, keys);
  } else if (options.offsets) {
    require(keys == inputs.queries,
            "{}: there are {} queries and {} keys, so offsets cannot cut both; give key_offsets too", inputs.op,
            inputs.queries, keys);
    packed_keys_ = packed_queries_;
  }
  mask = inputs.mask(keys);
  read_positions();
  if (options.block_table) read_block_table();
  if (keys == 0 || inputs.sequences * inputs.heads * inputs.queries == 0) mask.reset();
  find_spans();
}

Array Visibility::as_array(const KeyPosition& position) const {
  const auto* number = std::get_if<int64_t>(&position);
  return number != nullptr ? full({}, *number, {int64, inputs_.device}) : std::get<Array>(position);
}

Array Visibility::numbers(int64_t count) const { return arange(count, {int64, inputs_.device}); }

KeyPosition Visibility::position(std::string_view name, const std::optional<KeyPosition>& given, int64_t usual) const {
  if (!given) return usual;
  if (const auto* number = std::get_if<int64_t>(&*given)) {
    require(name != "evicted" || *number >= 0, "{}: evicted is {}; give a number of keys", inputs_.op, *number);
    require(!name.starts_with("key") || (*number >= 0 && *number <= inputs_.slots),
            "{}: {} is {}, and there are {} keys; give a position from 0 to that", inputs_.op, name, *number,
            inputs_.slots);
    return *number;
  }
  const Array own = inputs_.integers(name, std::get<Array>(*given), packed_queries_ ? Shape{packed_} : Shape{},
                                     "give one position, or one for each sequence");
  return packed_queries_ ? own : expand_dims(own, {-1});
}

Visibility::Packing Visibility::packing(std::string_view name, const Array& offsets, int64_t size) {
  constexpr std::string_view advice = "give the end of each sequence, as cumulative_sum of their lengths does";
  require(offsets.ndim() > 0 && offsets.dim(-1) > 0 && (!packed_queries_ || offsets.dim(-1) == packed_),
          "{}: {} has the shape {}; {}, and as many for the keys as for the queries", inputs_.op, name, offsets.shape(),
          advice);
  packed_ = offsets.dim(-1);
  const Array given = inputs_.integers(name, offsets, {packed_}, advice);
  const Array unchecked = broadcast_to(given, {given.dim(0), packed_});
  if (unchecked.size() > 0) checks.add(check_offsets(inputs_.op, unchecked, size));
  const Array ends = clip(unchecked, 0, size);
  const Array places = reshape(numbers(packed_), {1, packed_});
  return {where(places > 0, pick(ends, maximum(places - 1, 0)), 0), ends};
}

void Visibility::read_positions() {
  const nn::AttentionOptions& options = inputs_.options;
  positions_ = {.start = position("key_start", options.key_start, 0),
                .stop = position("key_stop", options.key_stop, inputs_.slots),
                .evicted = position("evicted", options.evicted, 0),
                .place = position("query_start", options.query_start, inputs_.slots - inputs_.queries)};
  auto& [start, stop, evicted, place] = positions_;
  if (!packed_queries_) {
    if (options.block_table && !options.query_start) place = clip(as_array(stop), 0, keys) - inputs_.queries;
    return;
  }
  const auto in_row = [&](const KeyPosition& own) {
    return minimum(packed_keys_->starts + clip(as_array(own), 0, keys), packed_keys_->ends);
  };
  start = in_row(start);
  stop = in_row(stop);
  place = options.query_start
              ? clip(as_array(place), -unlimited / 4, unlimited / 4) + (packed_keys_->starts - packed_queries_->starts)
              : as_array(stop) - packed_queries_->ends;
}

// Only the pages that a query may see are checked, since a cache leaves the other entries empty.
void Visibility::read_block_table() {
  const Array& given = *inputs_.options.block_table;
  const int64_t pages = inputs_.qkv[1].dim(0);
  const int64_t page_size = inputs_.qkv[1].dim(2);
  const Shape row{packed_, given.dim(-1)};
  const Array own = inputs_.integers("the block table", given, packed_queries_ ? row : Shape{row[1]},
                                     "give a row of pages for each sequence");
  const Array table = broadcast_to(packed_queries_ ? own : expand_dims(own, {1}), {inputs_.sequences, row[0], row[1]});
  if (table.size() == 0) return;

  const Array first_query = packed_queries_ ? packed_queries_->starts : as_array(0);
  const Array query_stop = packed_queries_ ? packed_queries_->ends : as_array(inputs_.queries);
  const Array place = clip(as_array(positions_.place), -unlimited / 2, unlimited / 2);
  const Array first = maximum(as_array(positions_.start), place + first_query - before_);
  const Array stop =
      where(first_query < query_stop, minimum(as_array(positions_.stop), place + query_stop + after_), 0);
  const Array page_starts = reshape(numbers(keys / page_size), row) * page_size;
  const Array is_used =
      maximum(expand_dims(first, {-1}), page_starts) < minimum(expand_dims(stop, {-1}), page_starts + page_size);
  checks.add(check_values(inputs_.op, table, is_used & ((table < 0) | (table >= pages)),
                          {.axis = 0, .size = pages, .kind = math::IndexedAxis::Kind::page}));
  block_table = reshape(astype(clip(table, 0, std::max<int64_t>(pages - 1, 0)), int32), {inputs_.sequences, -1});
}

std::pair<Array, Array> Visibility::find_sequences(const Packing& packing, int64_t count) const {
  // Moving each row of offsets past the one before makes them all one sorted list.
  const Array rows = expand_dims(numbers(packing.ends.dim(0)), {-1});
  const Array found =
      searchsorted(flat(packing.ends + rows * (count + 1)), rows * (count + 1) + numbers(count), Side::right) -
      rows * packed_;
  return {clip(found, 0, packed_ - 1), expand_dims(found < packed_, {1})};
}

Array Visibility::of_rows(const KeyPosition& of_sequences, const std::optional<Array>& found) const {
  const Array own = as_array(of_sequences);
  return own.ndim() == 0 ? own : expand_dims(found && own.dim(1) > 1 ? pick(own, *found) : own, {1});
}

Visibility::Survey Visibility::survey(int axis, int64_t columns) const {
  const Array& entries = *mask;
  const bool is_bias = entries.dtype() != bool_;
  // A NaN hides nothing, so that it shows in the result.
  const Array is_seen = is_bias ? !(entries <= least_finite(entries.dtype())) : entries;
  const Array is_plain = is_bias ? entries == 0 : entries;
  const bool is_repeated = entries.dim(axis) < columns;
  const Array places =
      reshape(arange(entries.dim(axis), {int32, inputs_.device}), axis == -1 ? Shape{-1} : Shape{-1, 1});
  const int64_t step = is_repeated ? columns : 1;
  const Array mark =
      is_repeated ? as_array(~low_half) : (int64_t{1} << half) << astype(places >> granule_bits(columns), int64);
  const std::vector fields{where(is_seen, places, columns).impl(), where(is_seen, places + step, 0).impl(),
                           (where(is_seen, mark, 0) | astype(is_plain, int64) * step).impl()};
  Shape shape = entries.shape();
  shape.erase(shape.end() + axis);
  const Array words(
      graph::reduce(survey_reduction, fields, complex128, {uint64_t{1} << (entries.ndim() + axis)}, shape));
  const Array parts = astype(expand_dims(words, {-1}).view(int32), int64);
  return {parts[{ellipsis, 0}], parts[{ellipsis, 1}], parts[{ellipsis, 2}], parts[{ellipsis, 3}]};
}

void Visibility::find_origins(const Survey& seen) {
  Shape shape = seen.first.shape();
  if (shape.back() == 1) {
    query_origins_ = seen.first;
    return;
  }
  const auto by_rows = [&](const Array& x) { return graph::packed(reshape(x, {-1, x.dim(-1)}).impl()); };
  shape.back() = keys + 1;
  const Array cuts(
      graph::record_one({"attention_cuts", {{shape, int64}}, FindCuts{}}, {by_rows(seen.first), by_rows(seen.stop)}));
  key_origins_ = running(math::max_reduction, cuts);
  query_origins_ = pick(*key_origins_, seen.first);
}

void Visibility::find_spans() {
  std::optional<Array> found;
  std::optional<Array> is_packed;
  if (packed_queries_) std::tie(found, is_packed) = find_sequences(*packed_queries_, inputs_.queries);
  const auto spread = [&](const KeyPosition& own) {
    return std::holds_alternative<int64_t>(own) ? own : of_rows(own, found);
  };
  Spans<KeyPosition>& spans = of_queries_.emplace(
      Spans<KeyPosition>{spread(positions_.start), spread(positions_.stop), spread(positions_.evicted),
                         spread(positions_.place), before_, after_, 0, 0, 0, 0});
  if (is_packed) spans.stop = where(*is_packed, as_array(spans.stop), 0);
  if (!mask) return;

  const Survey seen = survey(-1, keys);
  const nn::AttentionOptions& options = inputs_.options;
  if (!options.key_start && !options.evicted && !options.offsets) find_origins(seen);
  const Array start = clip(as_array(spans.start), 0, keys);
  const Array origin = query_origins_ ? *query_origins_ : start - as_array(spans.evicted);
  spans.start = maximum(start, seen.first);
  spans.stop = minimum(as_array(spans.stop), seen.stop);
  spans.evicted = as_array(spans.start) - origin;
  spans.has_holes = seen.has_holes;
  spans.granules = seen.granules;
}

// A matrix unit adds several queries in one step, so the queries too count from a place that padding cannot move: the
// sequence's first that sees a key and has a gradient.
Spans<KeyPosition> Visibility::of_keys(const Array& has_gradient) const {
  const int64_t queries = inputs_.queries;
  const Array indices = numbers(queries);
  const Spans<KeyPosition>& own = *of_queries_;
  const Array places = clip(as_array(own.place), -unlimited / 2, unlimited / 2) + indices;
  const Array first = maximum(maximum(as_array(own.start), 0), places - before_);
  const Array is_live = has_gradient & (first < minimum(minimum(as_array(own.stop), keys), places + after_ + 1));
  const Array live_places = where(is_live, indices, queries);

  std::optional<Array> found;
  std::optional<Array> is_packed;
  if (packed_keys_) std::tie(found, is_packed) = find_sequences(*packed_keys_, keys);
  const std::optional<Survey> seen = mask ? std::optional(survey(-2, queries)) : std::nullopt;
  std::optional<Array> first_query;
  if (packed_queries_) first_query = of_rows(packed_queries_->starts, found);
  if (key_origins_) {
    // From a sequence's first slot on, the least of these is that sequence's, and names its first query.
    const Array origins = (*key_origins_)[{ellipsis, Slice{.stop = keys}}];
    first_query = pick(least_from_here(origins * most_length + seen->first), origins) % most_length;
  }
  const Array origin = first_query ? pick(least_from_here(live_places), minimum(*first_query, queries - 1))
                                   : min(live_places, -1, {.keepdims = true});
  Array start = origin;
  Array stop = max(where(is_live, indices + 1, 0), -1, {.keepdims = true});
  const auto spread = [&](const KeyPosition& each) {
    return std::holds_alternative<int64_t>(each) ? each : of_rows(each, found);
  };
  KeyPosition place = spread(positions_.place);
  std::visit([](auto& x) { x = -x; }, place);
  Spans<KeyPosition> spans{0, 0, 0, place, after_, before_, spread(positions_.start), spread(positions_.stop), 0, 0};
  if (is_packed) {
    start = maximum(start, *first_query);
    stop = where(*is_packed, minimum(stop, of_rows(packed_queries_->ends, found)), 0);
  }
  if (seen) {
    start = maximum(start, seen->first);
    stop = minimum(stop, seen->stop);
    spans.has_holes = seen->has_holes;
    spans.granules = seen->granules;
  }
  if (mask || is_packed) spans.evicted = start - origin;
  spans.start = start;
  spans.stop = stop;
  return spans;
}

std::optional<Array> Visibility::seeds() const {
  if (inputs_.settings.dropout == 0) return std::nullopt;
  const Array& key = *inputs_.options.dropout_key;
  require<TypeError>(key.dtype() == uint64, "{}: dropout_key is {}, and a key is uint64; make one with random.key",
                     inputs_.op, key.dtype());
  const Shape rows{inputs_.heads, inputs_.queries};
  const Array words =
      key.ndim() == 0
          ? random::bits(key, {inputs_.sequences, rows[0], rows[1]}, {.device = inputs_.device})
          : random::bits(inputs_.flattened("dropout_key", key, {}, "give one key, or one for each sequence"), rows);
  const Array origin = clip(as_array(of_queries_->start), 0, keys) - as_array(of_queries_->evicted);
  return words - astype(origin, uint32) * dropout_step;
}

}  // namespace isobit::ops::attention
