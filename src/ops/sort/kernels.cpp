#include "ops/sort/kernels.h"

#include "math/indices.h"

namespace isobit::fusion {
namespace {

constexpr int digits = 1 << digit_bits;
constexpr int cpu_items = 2048;
constexpr int network_slots = 2048;

Value code_of(Value key, SortStep step) { return math::sort_code(key, step.dtype, step.descending); }

/// Where a step puts the keys and their origins.
class Destination {
 public:
  Destination(JobBody& body, SortStep step)
      : builder_(body.builder),
        step_(step),
        old_origins_(step.origins == Permutation::moved ? body.buffer(step.counting) : -1),
        keys_(step.writes_keys ? body.buffer(bits_dtype(step.dtype)) : -1),
        origins_(step.origins != Permutation::none ? body.buffer(step.counting) : -1) {}

  Value origin(Value from, Value row_start) const {
    if (step_.origins == Permutation::none) return {};
    return step_.origins == Permutation::moved ? builder_.load({old_origins_, from})
                                               : convert(from - row_start, step_.counting);
  }

  void store(Value to, Value key, Value origin, Value guard = {}) const {
    if (step_.writes_keys) builder_.store({keys_, to, {}, guard}, key);
    if (origin.exists()) builder_.store({origins_, to, {}, guard}, origin);
  }

 private:
  ir::Builder& builder_;
  SortStep step_;
  int old_origins_;
  int keys_;
  int origins_;
};

/// A bitonic network over whole rows, each padded to a power of two. Comparing columns too makes it stable.
void build_network(JobBody& body, SortStep step) {
  ir::Builder& builder = body.builder;
  const int keys = body.buffer(bits_dtype(step.dtype));
  const Destination sorted(body, step);
  const Value row_count = body.word();
  const Value row_size = body.word();
  const Value row_bits = convert(body.word(), int32);
  const Value slots = convert(body.word(), int32);
  const int codes = body.scratch(bits_dtype(step.dtype), network_slots);
  const int columns = body.scratch(int32, network_slots);
  const Value padded = 1 << row_bits;
  const auto in_parallel = [&](Value count, const std::function<void(Value)>& visit) {
    builder.for_range(body.thread(), count, body.threads(), visit);
    if (body.is_gpu()) builder.barrier();
  };
  const auto for_each_slot =
      [&](const std::function<void(Value slot, Value row_start, Value column, Value exists)>& visit) {
        in_parallel(slots, [&](Value slot) {
          const Value row = body.group() * convert(slots >> row_bits, int64) + convert(slot >> row_bits, int64);
          const Value column = convert(slot & (padded - 1), int64);
          visit(slot, row * row_size, column, (row < row_count) & (column < row_size));
        });
      };

  for_each_slot([&](Value slot, Value row_start, Value column, Value exists) {
    const Value code = code_of(builder.load({keys, row_start + column, {}, exists}), step);
    builder.store({codes, slot}, select(exists, code, low_bits(bit_width(step.dtype))));
    builder.store({columns, slot}, convert(column, int32));
  });
  builder.for_range(0, row_bits, 1, [&](Value level) {
    builder.for_range(0, level + 1, 1, [&](Value round) {
      // A level's first round compares mirror images, so that every comparison goes the same way.
      const Value half = 1 << (level - round);
      const Value flip = select(round == 0, 2 * half - 1, half);
      in_parallel(slots >> 1, [&](Value pair) {
        const Value low = pair + (pair & -half);
        const std::array at{low, low ^ flip};
        const std::array code{builder.load({codes, at[0]}), builder.load({codes, at[1]})};
        const std::array column{builder.load({columns, at[0]}), builder.load({columns, at[1]})};
        const Value swaps = (code[1] < code[0]) | ((code[1] == code[0]) & (column[1] < column[0]));
        for (int side = 0; side < 2; ++side) {
          const Value to = at[side] ^ (flip & -select(swaps, flip.like(1), 0));
          builder.store({codes, to}, code[side]);
          builder.store({columns, to}, column[side]);
        }
      });
    });
  });
  for_each_slot([&](Value slot, Value row_start, Value column, Value exists) {
    const Value from = row_start + convert(builder.load({columns, slot}), int64);
    sorted.store(row_start + column, builder.load({keys, from, {}, exists}), sorted.origin(from, row_start), exists);
  });
}

/// On a GPU it is odd, so that threads read their own runs of shared memory from different banks.
int keys_per_thread(Rows rows, const Target& target) {
  if (target.family == Target::Family::cpu) return 1 << 15;
  return rows.count * rows.size < 1 << 22 ? 11 : 15;
}

int64_t tiles_per_row(Rows rows, const Target& target) {
  return ceil_div(rows.size, int64_t{keys_per_thread(rows, target)} * job_threads(target));
}

/// The keys that a group takes in a pass.
struct KeyTile {
  KeyTile(JobBody& of_body, SortStep of_step, int per_thread)
      : body(of_body), step(of_step), keys(body.buffer(bits_dtype(step.dtype))) {
    const Value row_size = body.word();
    tiles = body.word();
    shift = convert(body.word(), bits_dtype(step.dtype));
    const int capacity = per_thread * body.threads();
    const auto [row, number] = block::divide(body.group(), tiles);
    row_start = row * row_size;
    start = row_start + number * capacity;
    size = convert(min(row_size - number * capacity, capacity), int32);
    first_count = row * digits * tiles + number;
  }

  Value position(Value place) const { return start + convert(place, int64); }
  Value key(Value place) const { return body.builder.load({keys, position(place)}); }
  Value digit(Value key) const { return convert((code_of(key, step) >> shift) & (digits - 1), int32); }
  Value count_position(Value digit) const { return first_count + convert(digit, int64) * tiles; }

  /// The digit at each of a GPU thread's places, which are a group apart. Past the end it is the greatest.
  std::vector<Value> striped_digits(int per_thread) const {
    std::vector<Value> all(per_thread);
    for (int i = 0; i < per_thread; ++i) {
      const Value place = body.thread() + i * body.threads();
      all[i] = select(place < size, digit(key(min(place, size - 1))), digits - 1);
    }
    return all;
  }

  JobBody& body;
  SortStep step;
  int keys;
  Value tiles;
  Value shift;
  Value row_start;
  Value start;
  Value size;
  Value first_count;
};

void build_count(JobBody& body, SortStep step, int per_thread) {
  ir::Builder& builder = body.builder;
  const KeyTile tile(body, step, per_thread);
  const int counts = body.buffer(step.counting);
  const int tally = body.scratch(uint32, digits);
  body.share_out(digits, [&](Value digit) { builder.store({tally, digit}, body.constant(0, uint32)); });
  if (body.is_gpu()) {
    const std::vector<Value> own = tile.striped_digits(per_thread);
    builder.barrier();
    for (int i = 0; i < per_thread; ++i) {
      builder.if_then(body.thread() + i * body.threads() < tile.size,
                      [&] { builder.increase(tally, own[i], body.constant(1, uint32)); });
    }
    builder.barrier();
  } else {
    builder.for_range(0, tile.size, 1, [&](Value place) {
      const ir::Address count{tally, tile.digit(tile.key(place))};
      builder.store(count, builder.load(count) + 1);
    });
  }
  body.share_out(digits, [&](Value digit) {
    builder.store({counts, tile.count_position(digit)}, convert(builder.load({tally, digit}), step.counting));
  });
}

void build_cpu_pass(JobBody& body, SortStep step, int per_thread) {
  ir::Builder& builder = body.builder;
  const KeyTile tile(body, step, per_thread);
  const int sums = body.buffer(step.counting);
  const Destination sorted(body, step);
  const int cursors = body.scratch(step.counting, digits);
  body.share_out(digits, [&](Value digit) {
    const Value own = tile.count_position(digit);
    builder.store({cursors, digit}, builder.load({sums, own - 1, {}, own > 0}));
  });
  builder.for_range(0, tile.size, 1, [&](Value place) {
    const Value key = tile.key(place);
    const ir::Address cursor{cursors, tile.digit(key)};
    const Value to = builder.load(cursor);
    builder.store(cursor, to + 1);
    sorted.store(to, key, sorted.origin(tile.position(place), tile.row_start));
  });
}

/// Sorts words in shared memory by four of their bits at a time. Each thread counts in a column of its own, two digits
/// to a word, and a running sum over all the columns turns the counts into ranks.
class NibbleSorter {
 public:
  NibbleSorter(JobBody& body, int per_thread)
      : body_(body),
        per_thread_(per_thread),
        staging_(body.scratch(int32, per_thread * body.threads())),
        counters_(body.scratch(int32, counter_words * body.threads())) {}

  int staging() const { return staging_; }

  void sort_by(int shift) {
    ir::Builder& builder = body_.builder;
    const Value thread = body_.thread();
    for (int word = 0; word < counter_words; ++word)
      builder.store({counters_, thread + word * body_.threads()}, thread.like(0));
    std::vector<Value> words(per_thread_);
    for (int i = 0; i < per_thread_; ++i) words[i] = builder.load({staging_, thread * per_thread_ + i});

    const auto counter = [&](Value word) {
      return ir::Address{counters_, ((word >> shift) & (counter_words - 1)) * body_.threads() + thread};
    };
    const auto half = [&](Value word) { return (word >> (shift - 1)) & 16; };
    std::vector<Value> earlier(per_thread_);
    for (int i = 0; i < per_thread_; ++i) {
      earlier[i] = builder.load(counter(words[i]));
      builder.store(counter(words[i]), earlier[i] + (1 << half(words[i])));
    }
    builder.barrier();
    sum_counters();
    builder.barrier();
    std::vector<Value> ranks(per_thread_);
    for (int i = 0; i < per_thread_; ++i)
      ranks[i] = ((builder.load(counter(words[i])) + earlier[i]) >> half(words[i])) & 0xffff;
    for (int i = 0; i < per_thread_; ++i) builder.store({staging_, ranks[i]}, words[i]);
    builder.barrier();
  }

 private:
  static constexpr int counter_words = 8;

  void sum_counters() {
    const ir::Address own{.memory = counters_, .index = body_.thread() * counter_words, .hints = {.aligned = true}};
    const Value counts = body_.builder.load(own, counter_words);
    std::vector<Value> before{body_.constant(0, int32)};
    for (int word = 0; word < counter_words; ++word) before.push_back(before.back() + extract(counts, word));
    const JobBody::Sums sums = body_.sum_over_threads(before.back());
    before.pop_back();
    // The digits of the high halves follow all those of the low halves.
    body_.builder.store(own, pack(before) + (sums.before + (sums.total << 16)));
  }

  JobBody& body_;
  int per_thread_;
  int staging_;
  int counters_;
};

/// Sorts the tile's digits with their places first, so that neighbouring threads store neighbouring keys.
void build_gpu_pass(JobBody& body, SortStep step, int per_thread) {
  constexpr int place_bits = 16;
  ir::Builder& builder = body.builder;
  const KeyTile tile(body, step, per_thread);
  const int sums = body.buffer(step.counting);
  const Destination sorted(body, step);
  const int shifts = body.scratch(step.counting, digits);
  NibbleSorter sorter(body, per_thread);
  const auto place = [&](int i) { return body.thread() + i * body.threads(); };

  const std::vector<Value> own = tile.striped_digits(per_thread);
  body.share_out(
      digits, [&](Value digit) { builder.store({shifts, digit}, builder.load({sums, tile.count_position(digit)})); });
  for (int i = 0; i < per_thread; ++i) builder.store({sorter.staging(), place(i)}, (own[i] << place_bits) | place(i));
  builder.barrier();
  sorter.sort_by(place_bits);
  sorter.sort_by(place_bits + digit_bits / 2);

  // The last key of each digit knows how far the digit's places in the tile are from those in the row.
  std::vector<Value> words(per_thread);
  std::vector<Value> keys(per_thread);
  std::vector<Value> origins(per_thread);
  const Value last = tile.size - 1;
  for (int i = 0; i < per_thread; ++i) {
    words[i] = builder.load({sorter.staging(), min(place(i), last)});
    const Value from = words[i] & low_bits(place_bits);
    keys[i] = tile.key(from);
    origins[i] = sorted.origin(tile.position(from), tile.row_start);
    const Value digit = words[i] >> place_bits;
    const Value next = builder.load({sorter.staging(), min(place(i) + 1, last)}) >> place_bits;
    const ir::Address shift{shifts, digit, {}, (place(i) == last) | (next != digit)};
    builder.store(shift, builder.load(shift) - convert(place(i) + 1, step.counting));
  }
  builder.barrier();
  for (int i = 0; i < per_thread; ++i) {
    const Value to = builder.load({shifts, words[i] >> place_bits}) + convert(place(i), step.counting);
    sorted.store(to, keys[i], origins[i], place(i) <= last);
  }
}

JobSize pass_size(Rows rows, int shift, const Target& target) {
  const int64_t tiles = tiles_per_row(rows, target);
  return {rows.count * tiles, rows.count * (rows.size + digits), {rows.size, tiles, shift}};
}

void build_search(JobBody& body, DType dtype, bool right) {
  const int sorted = body.buffer(bits_dtype(dtype));
  const int sought = body.buffer(bits_dtype(dtype));
  const int found = body.buffer(int64);
  const Value size = body.word();
  const auto code_at = [&](int memory, Value at) {
    return math::sort_code(body.builder.load({memory, at}), dtype, false);
  };
  body.for_each_item(body.word(), cpu_items, [&](Value item) {
    const Value code = code_at(sought, item);
    const auto is_before = [&](Value at) { return right ? code_at(sorted, at) <= code : code_at(sorted, at) < code; };
    body.builder.store({found, item}, body.partition_point(size.like(0), size, is_before));
  });
}

}  // namespace

bool sorts_by_network(Rows rows, const Target& target) {
  return rows.size <= (target.family == Target::Family::gpu ? network_slots : 32);
}

Job sort_by_network(SortStep step, Rows rows, const Target& target) {
  const int64_t padded = ceil_pow2(rows.size);
  const int64_t rows_per_group = std::min(std::max<int64_t>(network_slots / 2 / padded, 1), rows.count);
  return make_job("sort_network", target,
                  {ceil_div(rows.count, rows_per_group),
                   rows.count * padded * floor_log2(2 * padded),
                   {rows.count, rows.size, floor_log2(padded), rows_per_group * padded}},
                  build_network, step);
}

int64_t digit_counts(Rows rows, const Target& target) { return rows.count * digits * tiles_per_row(rows, target); }

Job count_digits(SortStep step, Rows rows, int shift, const Target& target) {
  return make_job("sort_count", target, pass_size(rows, shift, target), build_count,
                  {step.dtype, step.descending, false, Permutation::none, step.counting},
                  keys_per_thread(rows, target));
}

Job move_by_digit(SortStep step, Rows rows, int shift, const Target& target) {
  return make_job("sort_move", target, pass_size(rows, shift, target),
                  target.family == Target::Family::gpu ? build_gpu_pass : build_cpu_pass, step,
                  keys_per_thread(rows, target));
}

Job search_sorted(DType dtype, bool right, int64_t size, int64_t count, const Target& target) {
  return make_job("searchsorted", target,
                  {groups_for(count, cpu_items, target), count * (floor_log2(size) + 1), {size, count}}, build_search,
                  dtype, right);
}

}  // namespace isobit::fusion
