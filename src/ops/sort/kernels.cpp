#include "ops/sort/kernels.h"

#include "fusion/plan.h"
#include "ops/sort/keys.h"

namespace isobit::ops {
namespace {

// A pass of a radix sort counts the digits in each tile of a row, and then moves the tile's keys to their places.
constexpr int digit_bits = 8;
constexpr int digits = 1 << digit_bits;
constexpr int cpu_items = 2048;

/// How a pass cuts the rows into tiles.
struct KeyTiles {
  SortKeys keys;
  int per_thread;
  Argument row_size;
  Argument tiles_per_row;
  /// The lowest bit of the pass's digit.
  Argument shift;
};

/// The keys that a group takes in a pass.
struct KeyTile {
  KeyTile(KernelBuilder& of_builder, const KeyTiles& pass)
      : builder(of_builder),
        keys(pass.keys),
        tiles(builder.argument(pass.tiles_per_row)),
        shift(builder.argument(pass.shift, bits_dtype(keys.dtype))) {
    const Value row_size = builder.argument(pass.row_size);
    const int capacity = pass.per_thread * builder.threads();
    const auto [row, number] = block::divide(builder.group(), tiles);
    row_start = row * row_size;
    start = row_start + number * capacity;
    size = convert(min(row_size - number * capacity, capacity), int32);
    first_count = row * digits * tiles + number;
  }

  Value position(Value place) const { return start + convert(place, int64); }
  Value key(Value place) const { return builder.load({keys.memory, position(place)}); }
  Value digit(Value key) const { return convert((keys.code_of(key) >> shift) & (digits - 1), int32); }
  Value count_position(Value digit) const { return first_count + convert(digit, int64) * tiles; }

  /// The digit at each of a GPU thread's places, which are a group apart. Past the end it is the greatest.
  std::vector<Value> striped_digits(int per_thread) const {
    std::vector<Value> all(per_thread);
    for (int i = 0; i < per_thread; ++i) {
      const Value place = builder.thread() + i * builder.threads();
      all[i] = select(place < size, digit(key(min(place, size - 1))), digits - 1);
    }
    return all;
  }

  KernelBuilder& builder;
  SortKeys keys;
  Value tiles;
  Value shift;
  Value row_start;
  Value start;
  Value size;
  Value first_count;
};

/// The counts lie in the order of the sorted keys: by row, digit and tile.
struct CountDigits {
  KeyTiles pass;
  int counts;
  DType counting;

  void build(KernelBuilder& builder) const {
    const KeyTile tile(builder, pass);
    const int per_thread = pass.per_thread;
    const int tally = builder.scratch(uint32, digits);
    builder.share_out(digits, [&](Value digit) { builder.store({tally, digit}, builder.integer(0, uint32)); });
    if (builder.is_gpu()) {
      const std::vector<Value> own = tile.striped_digits(per_thread);
      builder.barrier();
      for (int i = 0; i < per_thread; ++i) {
        builder.if_then(builder.thread() + i * builder.threads() < tile.size,
                        [&] { builder.increase(tally, own[i], builder.integer(1, uint32)); });
      }
      builder.barrier();
    } else {
      builder.for_range(0, tile.size, 1, [&](Value place) {
        const ir::Address count{tally, tile.digit(tile.key(place))};
        builder.store(count, builder.load(count) + 1);
      });
    }
    builder.share_out(digits, [&](Value digit) {
      builder.store({counts, tile.count_position(digit)}, convert(builder.load({tally, digit}), counting));
    });
  }
};

struct MoveByDigit {
  KeyTiles pass;
  /// The running sums of the counts.
  int sums;
  Destination sorted;

  void build(KernelBuilder& builder) const { builder.is_gpu() ? build_for_gpu(builder) : build_for_cpu(builder); }
  void build_for_cpu(KernelBuilder& builder) const;
  void build_for_gpu(KernelBuilder& builder) const;
};

void MoveByDigit::build_for_cpu(KernelBuilder& builder) const {
  const KeyTile tile(builder, pass);
  const int cursors = builder.scratch(sorted.counting, digits);
  builder.share_out(digits, [&](Value digit) {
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
  NibbleSorter(KernelBuilder& builder, int per_thread)
      : builder_(builder),
        per_thread_(per_thread),
        staging_(builder.scratch(int32, per_thread * builder.threads())),
        counters_(builder.scratch(int32, counter_words * builder.threads())) {}

  int staging() const { return staging_; }

  void sort_by(int shift) {
    const Value thread = builder_.thread();
    for (int word = 0; word < counter_words; ++word)
      builder_.store({counters_, thread + word * builder_.threads()}, thread.like(0));
    std::vector<Value> words(per_thread_);
    for (int i = 0; i < per_thread_; ++i) words[i] = builder_.load({staging_, thread * per_thread_ + i});

    const auto counter = [&](Value word) {
      return ir::Address{counters_, ((word >> shift) & (counter_words - 1)) * builder_.threads() + thread};
    };
    const auto half = [&](Value word) { return (word >> (shift - 1)) & 16; };
    std::vector<Value> earlier(per_thread_);
    for (int i = 0; i < per_thread_; ++i) {
      earlier[i] = builder_.load(counter(words[i]));
      builder_.store(counter(words[i]), earlier[i] + (1 << half(words[i])));
    }
    builder_.barrier();
    sum_counters();
    builder_.barrier();
    std::vector<Value> ranks(per_thread_);
    for (int i = 0; i < per_thread_; ++i)
      ranks[i] = ((builder_.load(counter(words[i])) + earlier[i]) >> half(words[i])) & 0xffff;
    for (int i = 0; i < per_thread_; ++i) builder_.store({staging_, ranks[i]}, words[i]);
    builder_.barrier();
  }

 private:
  static constexpr int counter_words = 8;

  void sum_counters() {
    const ir::Address own{.memory = counters_, .index = builder_.thread() * counter_words, .hints = {.aligned = true}};
    const Value counts = builder_.load(own, counter_words);
    std::vector<Value> before{builder_.integer(0, int32)};
    for (int word = 0; word < counter_words; ++word) before.push_back(before.back() + extract(counts, word));
    const KernelBuilder::Sums sums = builder_.sum_over_threads(before.back());
    before.pop_back();
    // The digits of the high halves follow all those of the low halves.
    builder_.store(own, pack(before) + (sums.before + (sums.total << 16)));
  }

  KernelBuilder& builder_;
  int per_thread_;
  int staging_;
  int counters_;
};

/// Sorts the tile's digits with their places first, so that neighbouring threads store neighbouring keys.
void MoveByDigit::build_for_gpu(KernelBuilder& builder) const {
  constexpr int place_bits = 16;
  const KeyTile tile(builder, pass);
  const int per_thread = pass.per_thread;
  const int shifts = builder.scratch(sorted.counting, digits);
  NibbleSorter sorter(builder, per_thread);
  const auto place = [&](int i) { return builder.thread() + i * builder.threads(); };

  const std::vector<Value> own = tile.striped_digits(per_thread);
  builder.share_out(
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
    builder.store(shift, builder.load(shift) - convert(place(i) + 1, sorted.counting));
  }
  builder.barrier();
  for (int i = 0; i < per_thread; ++i) {
    const Value to = builder.load({shifts, words[i] >> place_bits}) + convert(place(i), sorted.counting);
    sorted.store(to, keys[i], origins[i], place(i) <= last);
  }
}

struct BinarySearch {
  SortKeys sorted;
  int sought;
  int found;
  bool right;
  Argument sorted_size;
  Argument count;

  void build(KernelBuilder& builder) const {
    const Value size = builder.argument(sorted_size);
    builder.for_each_item(builder.argument(count), cpu_items, [&](Value item) {
      const Value code = sorted.code_of(builder.load({sought, item}));
      const auto is_before = [&](Value at) {
        const Value other = sorted.code_of(builder.load({sorted.memory, at}));
        return right ? other <= code : other < code;
      };
      builder.store({found, item}, block::partition_point(size.like(0), size, is_before));
    });
  }
};

}  // namespace

void Sort::add_launches(Plan& plan, Tensor keys, const Tensor& sorted, const Tensor& permutation) const {
  const bool is_gpu = plan.target.is_gpu();
  // For rows this short, one launch of a sorting network is quicker than the passes of a radix sort.
  if (row_size <= (is_gpu ? network_slots : 32)) return plan_network(plan, *this, keys, sorted, permutation);

  // A pass of a radix sort takes a CPU about a third as long as a whole bucket sort does.
  if (!is_gpu && std::min(bits, bit_width(keys.dtype)) > 3 * digit_bits)
    return plan_bucket_sort(plan, *this, keys, sorted, permutation);

  // On a GPU it is odd, so that threads read their own runs of shared memory from different banks.
  const int per_thread = !is_gpu ? 1 << 15 : keys.size() < 1 << 22 ? 11 : 15;
  const int64_t tiles = ceil_div(row_size, int64_t{per_thread} * usual_threads(plan.target));
  const DType counting = permutation.exists() ? permutation.dtype : counting_dtype(keys.size());
  const Tensor counts = plan.temporary({rows * digits * tiles}, counting);
  const Tensor sums = plan.temporary(counts.view.shape, counting);
  // The passes write to two buffers in turn, and end in the first.
  std::array<Tensor, 2> all_keys{sorted};
  std::array<Tensor, 2> permutations{permutation};
  const auto passes = static_cast<int>(ceil_div(std::clamp(bits, 1, bit_width(keys.dtype)), digit_bits));
  Tensor old_permutation;
  for (int pass = 0; pass < passes; ++pass) {
    const int turn = (passes - 1 - pass) % 2;
    const bool is_last = pass + 1 == passes;
    if (!is_last && !all_keys[turn].exists()) all_keys[turn] = plan.temporary(keys.view.shape, keys.dtype);
    if (permutation.exists() && !permutations[turn].exists())
      permutations[turn] = plan.temporary(keys.view.shape, counting);
    const auto tiles_for = [&](LaunchBuilder& launch) {
      return KeyTiles{.keys = {launch.read(keys.as_bits()), keys.dtype, descending},
                      .per_thread = per_thread,
                      .row_size = launch.pass(row_size),
                      .tiles_per_row = launch.pass(tiles),
                      .shift = launch.pass(int64_t{pass} * digit_bits)};
    };
    LaunchBuilder count(plan, "sort_count", rows * tiles, rows * (row_size + digits));
    count.finish(CountDigits{.pass = tiles_for(count), .counts = count.write(counts), .counting = counting});
    fusion::plan_running_sums(plan, counts, sums);
    const Tensor moved = is_last ? sorted : all_keys[turn];
    LaunchBuilder move(plan, "sort_move", rows * tiles, rows * (row_size + digits));
    move.finish(MoveByDigit{.pass = tiles_for(move),
                            .sums = move.read(sums),
                            .sorted = {.keys = move.write(moved.as_bits()),
                                       .permutation = move.write(permutations[turn]),
                                       .old_permutation = move.read(old_permutation),
                                       .counting = counting}});
    keys = moved;
    old_permutation = permutations[turn];
  }
}

void Sort::operator()(Plan& plan, Tensors operands, Tensors results) const {
  add_launches(plan, fusion::packed(plan, operands[0]), wants_keys ? results.front() : Tensor(),
               wants_permutation ? results.back() : Tensor());
}

void Search::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Tensor sorted = fusion::packed(plan, operands[0]);
  const Tensor sought = fusion::packed(plan, operands[1]);
  const int64_t count = sought.size();
  LaunchBuilder launch(plan, "searchsorted", groups_for(count, cpu_items, plan.target),
                       count * (floor_log2(sorted.size()) + 1));
  launch.finish(BinarySearch{.sorted = {launch.read(sorted.as_bits()), sorted.dtype, false},
                             .sought = launch.read(sought.as_bits()),
                             .found = launch.write(results[0]),
                             .right = right,
                             .sorted_size = launch.pass(sorted.size()),
                             .count = launch.pass(count)});
}

}  // namespace isobit::ops
