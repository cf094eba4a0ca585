// A CPU's sort of wide keys. One thread sorts a range that fits in its caches. A long row is first cut into such
// ranges, at keys that a sample suggests. Every step is stable, and the sample decides only the speed.

#include "fusion/plan.h"
#include "ops/sort/keys.h"

namespace isobit::ops {
namespace {

/// Up to this many keys are left to an insertion sort.
constexpr int few_keys = 16;
constexpr int most_range_digit_bits = 14;
constexpr int64_t longest_uncut_row = 1 << 15;
constexpr int bucket_bits = 8;
constexpr int buckets = 1 << bucket_bits;
constexpr int samples_per_bucket = 8;
constexpr int sample_size = buckets * samples_per_bucket;
constexpr int bucket_tile = 1 << 14;

/// A key, with the column that it came from if that is wanted.
struct KeyAndOrigin {
  Value key;
  Value origin;
};

/// The memories of such pairs. The second may be -1.
struct KeysAndOrigins {
  int keys;
  int origins;

  KeyAndOrigin load(Value at) const {
    return {at.builder().load({keys, at}), origins >= 0 ? at.builder().load({origins, at}) : Value()};
  }
  void store(Value at, const KeyAndOrigin& entry) const {
    at.builder().store({keys, at}, entry.key);
    if (origins >= 0) at.builder().store({origins, at}, entry.origin);
  }
};

void copy_elements(KernelBuilder& builder, const ir::Address& to, const ir::Address& from, Value count) {
  const int lanes = builder.target.vector_bytes / itemsize(builder.kernel().memories[to.memory].dtype);
  builder.for_range(0, count, lanes, [&](Value i) {
    builder.store({to.memory, to.index + i, {}, count - i},
                  builder.load({from.memory, from.index + i, {}, count - i}, lanes));
  });
}

/// Sorts ranges in place. It spreads a range's codes, from their least to their greatest, over about as many digits as
/// there are keys, and moves the keys into the order of those. Where many share a digit, they are a range to spread
/// again. An insertion sort then has little left to do.
struct SortRanges {
  SortKeys keys;
  KeysAndOrigins sorted;
  KeysAndOrigins spare;
  /// The starts and ends of the ranges that wait. Each has more than `few_keys`, which bounds their number.
  int stack;
  /// Where the ranges end, at every `stride` elements. If this is -1, they are rows of that size, still in `keys`.
  int ends;
  DType counting;
  Argument stride;
  Argument ranges;
  Argument per_group;

  void build(KernelBuilder& builder) const {
    const Value step = builder.argument(stride);
    const auto start_of = [&](Value range) {
      return ends < 0 ? range * step : convert(builder.load({ends, range * step - 1, {}, range > 0}), int64);
    };
    const int cursors = builder.scratch(counting, 1 << most_range_digit_bits);
    builder.make_dynamic(cursors);
    const Value first = builder.group() * builder.argument(per_group);
    // All the ranges of a group use the same spare memory, which so stays in the caches.
    const Value own = start_of(first);
    builder.for_range(first, min(first + builder.argument(per_group), builder.argument(ranges)), 1, [&](Value range) {
      const Value start = start_of(range);
      const Value end = start_of(range + 1);
      if (ends < 0) copy_row(builder, start, end);
      spread_all(builder, cursors, own, start, end);
      builder.if_then(start < end, [&] { insert_each(builder, start, end); });
    });
  }

  void copy_row(KernelBuilder& builder, Value start, Value end) const {
    copy_elements(builder, {sorted.keys, start}, {keys.memory, start}, end - start);
    if (sorted.origins < 0) return;
    builder.for_range(start, end, 1,
                      [&](Value at) { builder.store({sorted.origins, at}, convert(at - start, counting)); });
  }

  void spread_all(KernelBuilder& builder, int cursors, Value own, Value start, Value end) const {
    const Value bottom = own / few_keys * 2;
    const ir::Variable top(bottom);
    const auto push = [&](Value first, Value size) {
      builder.if_rarely(size > few_keys, [&] {
        builder.store({stack, top.get()}, first);
        builder.store({stack, top.get() + 1}, first + size);
        top.set(top.get() + 2);
      });
    };
    push(start, end - start);
    builder.while_loop([&] { return top.get() > bottom; },
                       [&] {
                         top.set(top.get() - 2);
                         const Value first = builder.load({stack, top.get()});
                         const Value last = builder.load({stack, top.get() + 1});
                         spread(builder, cursors, own, first, last, push);
                       });
  }

  /// The range has at least a vector of keys.
  std::pair<Value, Value> least_and_greatest(KernelBuilder& builder, Value start, Value end) const {
    const int lanes = std::min(builder.target.vector_bytes / itemsize(keys.dtype), few_keys);
    const auto codes_at = [&](Value at) { return keys.code_of(builder.load({sorted.keys, at}, lanes)); };
    const ir::Variable least(codes_at(end - lanes));
    const ir::Variable greatest(least.get());
    builder.for_range(start, end - lanes, lanes, [&](Value at) {
      const Value codes = codes_at(at);
      least.set(min(least.get(), codes));
      greatest.set(max(greatest.get(), codes));
    });
    std::pair bounds{extract(least.get(), 0), extract(greatest.get(), 0)};
    for (int lane = 1; lane < lanes; ++lane)
      bounds = {min(bounds.first, extract(least.get(), lane)), max(bounds.second, extract(greatest.get(), lane))};
    return bounds;
  }

  void spread(KernelBuilder& builder, int cursors, Value own, Value start, Value end,
              const std::function<void(Value first, Value size)>& push) const {
    const auto [least, greatest] = least_and_greatest(builder, start, end);
    builder.if_then(least < greatest, [&, least = least, width = greatest - least] {
      // Past the caches, each digit is a stream of stores, and a processor can follow only so many.
      constexpr int streaming_bits = 10;
      const Value size = end - start;
      const Value digit_bits =
          select(size > 2 * longest_uncut_row, streaming_bits, min(bit_length(size) + 1, most_range_digit_bits));
      const Value shift = convert(max(bit_length(width) - digit_bits, 0), width.dtype());
      const Value digits = convert(width >> shift, int64) + 1;
      const auto cursor_of = [&](Value key) {
        return ir::Address{cursors, convert((keys.code_of(key) - least) >> shift, int64)};
      };

      const int lanes = builder.target.vector_bytes / itemsize(counting);
      builder.for_range(0, digits, lanes,
                        [&](Value digit) { builder.store({cursors, digit}, builder.constant({counting, lanes}, 0)); });
      builder.for_range(start, end, 1, [&](Value at) {
        const ir::Address count = cursor_of(builder.load({sorted.keys, at}));
        builder.store(count, builder.load(count) + 1);
      });
      const ir::Variable before(size.like(0));
      builder.for_range(0, digits, 1, [&](Value digit) {
        const Value count = convert(builder.load({cursors, digit}), int64);
        builder.store({cursors, digit}, convert(before.get(), counting));
        push(start + before.get(), count);
        before.set(before.get() + count);
      });
      builder.for_range(start, end, 1, [&](Value at) {
        const KeyAndOrigin entry = sorted.load(at);
        const ir::Address cursor = cursor_of(entry.key);
        const Value to = builder.load(cursor);
        builder.store(cursor, to + 1);
        spare.store(own + convert(to, int64), entry);
      });
      copy_elements(builder, {sorted.keys, start}, {spare.keys, own}, size);
      if (sorted.origins >= 0) copy_elements(builder, {sorted.origins, start}, {spare.origins, own}, size);
    });
  }

  /// The greatest key so far stays in registers. Passing it takes no branch, and few keys have further to go.
  void insert_each(KernelBuilder& builder, Value start, Value end) const {
    const KeyAndOrigin first = sorted.load(start);
    const ir::Variable top_code(keys.code_of(first.key));
    const ir::Variable top_key(first.key);
    const ir::Variable top_origin(first.origin.exists() ? first.origin : start);
    const ir::Variable second_code(first.key.like(0));
    builder.for_range(start + 1, end, 1, [&](Value at) {
      const KeyAndOrigin next = sorted.load(at);
      const Value next_code = keys.code_of(next.key);
      const Value passes = select(next_code < top_code.get(), at.like(-1), 0);
      const auto lesser = [&](const ir::Variable& top, Value other) {
        const Value old = top.get();
        const Value difference = (old ^ other) & convert(passes, other.dtype());
        top.set(other ^ difference);
        return old ^ difference;
      };
      const Value code = min(next_code, top_code.get());
      top_code.set(max(next_code, top_code.get()));
      const KeyAndOrigin entry{lesser(top_key, next.key),
                               next.origin.exists() ? lesser(top_origin, next.origin) : Value()};
      const ir::Variable place(at - 1);
      builder.if_rarely(code < second_code.get(), [&] {
        const auto goes_on = [&] {
          return (place.get() > start) &
                 (code < keys.code_of(builder.load({sorted.keys, max(place.get() - 1, start)})));
        };
        builder.while_loop(goes_on, [&] {
          sorted.store(place.get(), sorted.load(place.get() - 1));
          place.set(place.get() - 1);
        });
      });
      sorted.store(place.get(), entry);
      second_code.set(max(second_code.get(), code));
    });
    sorted.store(end - 1, {top_key.get(), top_origin.get()});
  }
};

/// Takes a key from each of `sample_size` equal stretches of a row, at places that follow no period of the data.
struct SampleKeys {
  int keys;
  int sample;
  Argument size;

  void build(KernelBuilder& builder) const {
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    const Value row_size = builder.argument(size);
    const Value stretch = row_size / sample_size;
    builder.for_range(0, builder.integer(sample_size), 1, [&](Value i) {
      const Value within = bitcast((bits(i * i) * golden_ratio) >> 24, int64) % stretch;
      builder.store({sample, builder.group() * sample_size + i},
                    builder.load({keys, builder.group() * row_size + i * stretch + within}));
    });
  }
};

/// The keys that a group deals into buckets. The counts lie in the order of the sorted keys: by row, bucket and tile.
struct BucketTile {
  BucketTile(KernelBuilder& builder, Argument size) {
    const Value row_size = builder.argument(size);
    tiles = block::divide_up(row_size, bucket_tile);
    std::tie(row, number) = block::divide(builder.group(), tiles);
    row_start = row * row_size;
    start = row_start + number * bucket_tile;
    end = min(start + bucket_tile, row_start + row_size);
  }

  Value count_position(Value bucket) const { return (row * buckets + convert(bucket, int64)) * tiles + number; }

  Value tiles;
  Value row;
  Value number;
  Value row_start;
  Value start;
  Value end;
};

struct ChooseBuckets {
  SortKeys keys;
  int sorted_sample;
  int chosen;
  int counts;
  DType counting;
  Argument size;

  void build(KernelBuilder& builder) const {
    const BucketTile tile(builder, size);
    // The least code of each bucket but the first, as a binary tree in which node i has the children 2i and 2i + 1.
    const int tree = builder.scratch(bits_dtype(keys.dtype), buckets);
    const int tally = builder.scratch(counting, buckets);
    builder.share_out(buckets, [&](Value bucket) { builder.store({tally, bucket}, builder.integer(0, counting)); });
    builder.for_range(0, builder.integer(bucket_bits), 1, [&](Value level) {
      builder.for_range(0, 1 << level, 1, [&](Value i) {
        const Value rank = (2 * i + 1) * (sample_size / 2 >> level);
        builder.store({tree, (1 << level) + i},
                      keys.code_of(builder.load({sorted_sample, tile.row * sample_size + rank})));
      });
    });
    // Each step of a search waits for the one before, so several searches take turns.
    const auto choose = [&](Value first, int count) {
      std::vector<Value> codes(count);
      for (int i = 0; i < count; ++i) codes[i] = keys.code_of(builder.load({keys.memory, first + i}));
      std::vector<Value> nodes(count, first.like(1));
      for (int level = 0; level < bucket_bits; ++level) {
        for (int i = 0; i < count; ++i)
          nodes[i] = 2 * nodes[i] + select(codes[i] < builder.load({tree, nodes[i]}), first.like(0), 1);
      }
      for (int i = 0; i < count; ++i) {
        const ir::Address bucket{tally, nodes[i] - buckets};
        builder.store({chosen, first + i}, convert(bucket.index, uint8));
        builder.store(bucket, builder.load(bucket) + 1);
      }
    };
    constexpr int together = 4;
    const Value rest = tile.start + ((tile.end - tile.start) & -together);
    builder.for_range(tile.start, rest, together, [&](Value at) { choose(at, together); });
    builder.for_range(rest, tile.end, 1, [&](Value at) { choose(at, 1); });
    builder.share_out(buckets, [&](Value bucket) {
      builder.store({counts, tile.count_position(bucket)}, builder.load({tally, bucket}));
    });
  }
};

struct MoveToBuckets {
  int keys;
  int chosen;
  /// The running sums of the counts.
  int sums;
  Destination moved;
  Argument size;

  void build(KernelBuilder& builder) const {
    const BucketTile tile(builder, size);
    const int cursors = builder.scratch(moved.counting, buckets);
    builder.share_out(buckets, [&](Value bucket) {
      const Value own = tile.count_position(bucket);
      builder.store({cursors, bucket}, builder.load({sums, own - 1, {}, own > 0}));
    });
    builder.for_range(tile.start, tile.end, 1, [&](Value at) {
      const ir::Address cursor{cursors, convert(builder.load({chosen, at}), int64)};
      const Value to = builder.load(cursor);
      builder.store(cursor, to + 1);
      moved.store(to, builder.load({keys, at}), moved.origin(at, tile.row_start));
    });
  }
};

/// Deals each row's keys into buckets. Returns the running sums of the counts.
Tensor plan_cut(Plan& plan, const Sort& sort, const Tensor& keys, const Tensor& moved, const Tensor& permutation,
                DType counting) {
  const Tensor sample = plan.temporary({sort.rows * sample_size}, keys.dtype);
  const Tensor sorted_sample = plan.temporary(sample.view.shape, keys.dtype);
  LaunchBuilder take(plan, "sort_sample", sort.rows, sample.size());
  take.finish(SampleKeys{take.read(keys.as_bits()), take.write(sample.as_bits()), take.pass(sort.row_size)});
  plan_bucket_sort(plan, {sort.rows, sample_size, sort.descending}, sample, sorted_sample, {});

  const int64_t tiles = sort.rows * ceil_div(sort.row_size, bucket_tile);
  const Tensor chosen = plan.temporary(keys.view.shape, uint8);
  const Tensor counts = plan.temporary({tiles * buckets}, counting);
  Tensor sums = plan.temporary(counts.view.shape, counting);
  LaunchBuilder choose(plan, "sort_choose", tiles, keys.size());
  choose.finish(ChooseBuckets{.keys = {choose.read(keys.as_bits()), keys.dtype, sort.descending},
                              .sorted_sample = choose.read(sorted_sample.as_bits()),
                              .chosen = choose.write(chosen),
                              .counts = choose.write(counts),
                              .counting = counting,
                              .size = choose.pass(sort.row_size)});
  fusion::plan_running_sums(plan, counts, sums);
  LaunchBuilder move(plan, "sort_deal", tiles, keys.size());
  move.finish(MoveToBuckets{.keys = move.read(keys.as_bits()),
                            .chosen = move.read(chosen),
                            .sums = move.read(sums),
                            .moved = {move.write(moved.as_bits()), move.write(permutation), -1, counting},
                            .size = move.pass(sort.row_size)});
  return sums;
}

}  // namespace

void plan_bucket_sort(Plan& plan, const Sort& sort, const Tensor& keys, const Tensor& sorted,
                      const Tensor& permutation) {
  const DType counting = permutation.exists() ? permutation.dtype : counting_dtype(keys.size());
  const Tensor moved = sorted.exists() ? sorted : plan.temporary(keys.view.shape, keys.dtype);
  const bool is_cut = sort.row_size > longest_uncut_row;
  const Tensor ends = is_cut ? plan_cut(plan, sort, keys, moved, permutation, counting) : Tensor();
  const Tensor spare_keys = plan.temporary(keys.view.shape, keys.dtype);
  const Tensor spare_origins = permutation.exists() ? plan.temporary(keys.view.shape, counting) : Tensor();
  const Tensor stack = plan.temporary({keys.size() / few_keys * 2}, int64);
  const int64_t ranges = sort.rows * (is_cut ? buckets : 1);
  const int64_t per_group = ceil_div(bucket_tile, keys.size() / ranges);
  LaunchBuilder launch(plan, "sort_ranges", ceil_div(ranges, per_group), 4 * keys.size());
  launch.finish(SortRanges{.keys = {launch.read(is_cut ? Tensor() : keys.as_bits()), keys.dtype, sort.descending},
                           .sorted = {launch.write(moved.as_bits()), launch.write(permutation)},
                           .spare = {launch.write(spare_keys.as_bits()), launch.write(spare_origins)},
                           .stack = launch.write(stack),
                           .ends = launch.read(ends),
                           .counting = counting,
                           .stride = launch.pass(is_cut ? ceil_div(sort.row_size, bucket_tile) : sort.row_size),
                           .ranges = launch.pass(ranges),
                           .per_group = launch.pass(per_group)});
}

}  // namespace isobit::ops
