// Sorts of what fits in a group's own memory: of short rows, and of the candidates for a long row's first places.

#include <limits>

#include "fusion/plan.h"
#include "ops/sort/keys.h"

namespace isobit::ops {
namespace {

/// A bitonic network over slots that each hold a code and a column. Comparing columns too makes it stable.
class SlotNetwork {
 public:
  SlotNetwork(KernelBuilder& builder, DType keys)
      : builder_(builder),
        greatest_(builder.constant_bits({bits_dtype(keys)}, low_bits(bit_width(keys)))),
        codes_(builder.scratch(bits_dtype(keys), network_slots)),
        columns_(builder.scratch(int32, network_slots)) {}

  Value greatest_code() const { return greatest_; }
  Value code(Value slot) const { return builder_.load({codes_, slot}); }
  Value column(Value slot) const { return builder_.load({columns_, slot}); }

  void fill(Value slot, Value code, Value column, Value guard = {}) const {
    builder_.store({codes_, slot, {}, guard}, code);
    builder_.store({columns_, slot, {}, guard}, column);
  }

  /// The threads share out the numbers below `count`, and then meet.
  void in_parallel(Value count, const std::function<void(Value)>& visit) const {
    builder_.for_range(builder_.thread(), count, builder_.threads(), visit);
    if (builder_.is_gpu()) builder_.barrier();
  }

  /// Sorts each run of 2^bits among the first `slots`.
  void sort_runs(Value bits, Value slots) const {
    builder_.for_range(0, bits, 1, [&](Value level) {
      builder_.for_range(0, level + 1, 1, [&](Value round) {
        // A level's first round compares mirror images, so that every comparison goes the same way.
        const Value half = 1 << (level - round);
        const Value flip = select(round == 0, 2 * half - 1, half);
        in_parallel(slots >> 1, [&](Value pair) { order_pair(pair + (pair & -half), flip); });
      });
    });
  }

  /// Sorts the slots that have just been filled. Slots that come last are added until there are at least `least`.
  void sort_filled(Value filled, Value least) const {
    const Value bits = bit_length(max(filled, least) - 1);
    in_parallel((1 << bits) - filled, [&](Value added) {
      fill(filled + added, greatest_, added.like(std::numeric_limits<std::int32_t>::max()));
    });
    sort_runs(bits, 1 << bits);
  }

 private:
  void order_pair(Value low, Value flip) const {
    const std::array at{low, low ^ flip};
    const std::array codes{code(at[0]), code(at[1])};
    const std::array columns{column(at[0]), column(at[1])};
    const Value swaps = (codes[1] < codes[0]) | ((codes[1] == codes[0]) & (columns[1] < columns[0]));
    for (int side = 0; side < 2; ++side)
      fill(at[side] ^ (flip & -select(swaps, flip.like(1), 0)), codes[side], columns[side]);
  }

  KernelBuilder& builder_;
  Value greatest_;
  int codes_;
  int columns_;
};

/// Sorts whole rows, each padded to a power of two.
struct SortingNetwork {
  SortKeys keys;
  Destination sorted;
  Argument rows;
  Argument size;
  /// The base-2 logarithm of a padded row's size, and the number of slots that a group fills.
  Argument padded_bits;
  Argument used_slots;

  void build(KernelBuilder& builder) const {
    const Value row_count = builder.argument(rows);
    const Value row_size = builder.argument(size);
    const Value row_bits = builder.argument(padded_bits, int32);
    const Value slots = builder.argument(used_slots, int32);
    const SlotNetwork network(builder, keys.dtype);
    const Value padded = 1 << row_bits;
    const auto for_each_slot =
        [&](const std::function<void(Value slot, Value row_start, Value column, Value exists)>& visit) {
          network.in_parallel(slots, [&](Value slot) {
            const Value row = builder.group() * convert(slots >> row_bits, int64) + convert(slot >> row_bits, int64);
            const Value column = convert(slot & (padded - 1), int64);
            visit(slot, row * row_size, column, (row < row_count) & (column < row_size));
          });
        };

    for_each_slot([&](Value slot, Value row_start, Value column, Value exists) {
      const Value code = keys.code_of(builder.load({keys.memory, row_start + column, {}, exists}));
      network.fill(slot, select(exists, code, network.greatest_code()), convert(column, int32));
    });
    network.sort_runs(row_bits, slots);
    for_each_slot([&](Value slot, Value row_start, Value column, Value exists) {
      const Value from = row_start + convert(network.column(slot), int64);
      sorted.store(row_start + column, builder.load({keys.memory, from, {}, exists}), sorted.origin(from, row_start),
                   exists);
    });
  }
};

/// A group keeps the first k of a tile's keys, in order.
///
/// Each thread finds the first of its own keys. Nothing that comes after the k-th of those can be wanted. That leaves
/// keys of k threads, which fit in the network, and usually little more than one of each.
struct FirstOfTiles {
  SortKeys keys;
  Destination kept;
  int per_thread;
  Argument k;
  Argument size;
  Argument kept_size;

  void build(KernelBuilder& builder) const {
    const int capacity = per_thread * builder.threads();
    const Value wanted = builder.argument(k, int32);
    const Value row_size = builder.argument(size);
    const auto [row, tile] = block::divide(builder.group(), block::divide_up(row_size, capacity));
    const Value row_start = row * row_size;
    const Value start = row_start + tile * capacity;
    const Value count = convert(min(row_size - tile * capacity, capacity), int32);
    const SlotNetwork network(builder, keys.dtype);
    const auto place = [&](int i) { return builder.thread() + i * builder.threads(); };

    std::vector<Value> codes(per_thread);
    const Value own_start = start + convert(builder.thread(), int64);
    for (int i = 0; i < per_thread; ++i)
      codes[i] = builder.load({keys.memory, own_start + i * builder.threads(), {}, place(i) < count});
    for (int i = 0; i < per_thread; ++i)
      codes[i] = select(place(i) < count, keys.code_of(codes[i]), network.greatest_code());
    Value least = codes[0];
    Value least_place = place(0);
    for (int i = 1; i < per_thread; ++i) {
      least_place = select(codes[i] < least, place(i), least_place);
      least = min(codes[i], least);
    }
    network.fill(builder.thread(), least, least_place);
    network.sort_filled(wanted.like(builder.threads()), wanted);

    const Value bound = network.code(wanted - 1);
    const Value bound_place = network.column(wanted - 1);
    const auto is_candidate = [&](int i) {
      return (codes[i] < bound) | ((codes[i] == bound) & (place(i) <= bound_place));
    };
    Value own = wanted.like(0);
    for (int i = 0; i < per_thread; ++i) own = select(is_candidate(i), own + 1, own);
    // The barrier in it also keeps the bound in its slot until every thread has read it.
    auto [slot, candidates] = builder.sum_over_threads(own);
    for (int i = 0; i < per_thread; ++i) {
      network.fill(slot, codes[i], place(i), is_candidate(i));
      slot = select(is_candidate(i), slot + 1, slot);
    }
    network.sort_filled(candidates, wanted);

    const Value first_kept = row * builder.argument(kept_size) + tile * builder.argument(k);
    builder.for_range(builder.thread(), min(wanted, count), builder.threads(), [&](Value rank) {
      const Value from = start + convert(network.column(rank), int64);
      kept.store(first_kept + convert(rank, int64), builder.load({keys.memory, from}), kept.origin(from, row_start));
    });
  }
};

}  // namespace

void plan_network(Plan& plan, const Sort& sort, const Tensor& keys, const Tensor& sorted, const Tensor& permutation) {
  const int64_t padded = ceil_pow2(sort.row_size);
  const int64_t rows_per_group = std::min(std::max<int64_t>(network_slots / 2 / padded, 1), sort.rows);
  LaunchBuilder launch(plan, "sort_network", ceil_div(sort.rows, rows_per_group),
                       sort.rows * padded * floor_log2(2 * padded));
  launch.finish(
      SortingNetwork{.keys = {launch.read(keys.as_bits()), keys.dtype, sort.descending},
                     .sorted = {launch.write(sorted.as_bits()), launch.write(permutation), -1, permutation.dtype},
                     .rows = launch.pass(sort.rows),
                     .size = launch.pass(sort.row_size),
                     .padded_bits = launch.pass(floor_log2(padded)),
                     .used_slots = launch.pass(rows_per_group * padded)});
}

void SelectFirst::operator()(Plan& plan, Tensors operands, Tensors results) const {
  constexpr int64_t most_per_thread = 32;
  // With twice as many threads as keys are wanted, few threads have a second candidate.
  const int threads =
      static_cast<int>(std::clamp<int64_t>(ceil_pow2(2 * k), usual_threads(plan.target), plan.target.max_group_size));
  const int64_t fitting = floor_pow2(network_slots / std::min<int64_t>(k, threads));
  const int64_t widest = std::min(fitting, std::max<int64_t>(most_per_thread, network_slots / threads));
  const int64_t rows = results[0].size() / k;
  Tensor keys = fusion::packed(plan, operands[0]);
  Tensor columns;
  for (int64_t size = keys.size() / rows, tiles = 0; tiles != 1;) {
    const int64_t per_thread = std::min(widest, ceil_pow2(ceil_div(size, threads)));
    tiles = ceil_div(size, per_thread * threads);
    const int64_t kept_size = (tiles - 1) * k + std::min(k, size - (tiles - 1) * per_thread * threads);
    const Tensor kept = tiles == 1 ? results[0] : plan.temporary({rows * kept_size}, keys.dtype);
    const Tensor kept_columns = tiles == 1 ? results[1] : plan.temporary({rows * kept_size}, int64);
    LaunchBuilder launch(plan, "select_first", rows * tiles, rows * size);
    launch.group_size = threads;
    launch.finish(
        FirstOfTiles{.keys = {launch.read(keys.as_bits()), keys.dtype, descending},
                     .kept = {launch.write(kept.as_bits()), launch.write(kept_columns), launch.read(columns), int64},
                     .per_thread = static_cast<int>(per_thread),
                     .k = launch.pass(k),
                     .size = launch.pass(size),
                     .kept_size = launch.pass(kept_size)});
    keys = kept;
    columns = kept_columns;
    size = kept_size;
  }
}

}  // namespace isobit::ops
