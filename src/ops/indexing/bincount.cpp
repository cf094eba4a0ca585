#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/indexing.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/sorting.h"
#include "ops/indexing/kernels.h"
#include "ops/indexing/selection.h"
#include "ops/indexing/totals.h"
#include "ops/sort/kernels.h"

namespace isobit {
namespace {

using ir::Argument;
using ir::Value;

/// A GPU's tally lies in shared memory. More bins than fit there are cut into windows, which each read all the keys.
constexpr int widest_gpu_tally = plain_shared_bytes / sizeof(std::uint32_t);
constexpr int most_tallied_bins = 8 * widest_gpu_tally;

/// A group counts a stretch of the keys, for one window of the bins, in a tally of its own.
struct TallyKernel {
  int keys;
  int tallies;
  int window_size;
  Argument count;
  Argument stretch;
  Argument bins;

  void build(ops::KernelBuilder& builder) const {
    const Value all_bins = builder.argument(bins);
    const auto [part, window] = block::divide(builder.group(), block::divide_up(all_bins, window_size));
    const Value first_bin = window * window_size;
    const Value width = convert(min(all_bins - first_bin, window_size), int32);
    const Value start = part * builder.argument(stretch);
    const Value size = convert(min(builder.argument(count) - start, builder.argument(stretch)), int32);
    const int tally = builder.scratch(uint32, window_size);
    if (!builder.is_gpu()) builder.make_dynamic(tally);
    const auto for_each_bin = [&](const std::function<void(Value)>& visit) {
      builder.for_range(builder.thread(), width, builder.threads(), visit);
    };

    for_each_bin([&](Value bin) { builder.store({tally, bin}, builder.integer(0, uint32)); });
    if (builder.is_gpu()) builder.barrier();
    const int loads = builder.is_gpu() ? 8 : 1;
    builder.for_range(builder.thread(), size, loads * builder.threads(), [&](Value place) {
      const auto exists = [&](int i) { return place + i * builder.threads() < size; };
      std::vector<Value> own(loads);
      for (int i = 0; i < loads; ++i)
        own[i] = builder.load({keys, start + convert(place, int64) + i * builder.threads(), {}, exists(i)});
      for (int i = 0; i < loads; ++i) {
        const Value bin = convert(own[i], int32) - convert(first_bin, int32);
        builder.if_then(exists(i) & (bits(bin) < bits(width)), [&] { count_one(builder, {tally, bin}); });
      }
    });
    if (builder.is_gpu()) builder.barrier();
    for_each_bin([&, first = part * all_bins + first_bin](Value bin) {
      builder.store({tallies, first + convert(bin, int64)}, builder.load({tally, bin}));
    });
  }

  static void count_one(ops::KernelBuilder& builder, const ir::Address& bin) {
    if (builder.is_gpu()) return builder.increase(bin.memory, bin.index, builder.integer(1, uint32));
    builder.store(bin, builder.load(bin) + 1);
  }
};

/// Gives a row of counts for each `stretch` keys.
struct Tallies {
  int64_t stretch;

  void operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const {
    constexpr int narrow_tally = 1024;
    const runtime::Tensor keys = fusion::packed(plan, operands[0]);
    const int64_t bins = results[0].view.shape[1];
    const int window_size = bins <= narrow_tally   ? narrow_tally
                            : plan.target.is_gpu() ? widest_gpu_tally
                                                   : most_tallied_bins;
    ops::LaunchBuilder launch(plan, "bincount", results[0].view.shape[0] * ceil_div(bins, window_size),
                              keys.size() + bins);
    launch.finish(TallyKernel{.keys = launch.read(keys.as_bits()),
                              .tallies = launch.write(results[0]),
                              .window_size = window_size,
                              .count = launch.pass(keys.size()),
                              .stretch = launch.pass(stretch),
                              .bins = launch.pass(bins)});
  }
};

Array count_in_tallies(const Array& keys, int64_t bins) {
  const Target& target = keys.device().impl().target();
  // A stretch repays clearing and storing its tally, and its counts fit in 32 bits.
  const int64_t parts = target.is_gpu() ? target.to_fill(32) : 8 * target.cores;
  const int64_t least = std::max<int64_t>(target.is_gpu() ? 4096 : 16384, 4 * bins);
  const int64_t stretch = ceil_pow2(std::clamp<int64_t>(keys.size() / parts, least, 1 << 30));
  const graph::Op::Result tallies{{ceil_div(keys.size(), stretch), bins}, uint32};
  const Array counts(graph::record_one({"bincount", {tallies}, Tallies{stretch}}, {graph::packed(keys.impl())}));
  return sum(astype(counts, int64), 0);
}

/// Sorting counts with no chain of additions, which a GPU would take one at a time.
Array count_by_sorting(const Array& keys, int64_t bins) {
  const ops::Sort sort{.rows = 1, .row_size = keys.size(), .bits = ops::bits_below(bins)};
  const Array sorted(
      graph::record_one({"bincount", {{keys.shape(), keys.dtype()}}, sort}, {graph::packed(keys.impl())}));
  const Array bounds = searchsorted(sorted, arange(bins + 1, {keys.dtype(), keys.device()}));
  return bounds[{Slice{.start = 1}}] - bounds[{Slice{.stop = -1}}];
}

}  // namespace

Array bincount(const Array& x, const std::optional<Array>& weights, int64_t minlength) {
  require<TypeError>(is_integer(x.dtype()) || x.dtype() == bool_, "bincount: counts integers, not {}; cast with astype",
                     x.dtype());
  require(x.ndim() == 1, "bincount: takes an array of one axis, not of the shape {}; reshape it to (-1,)", x.shape());
  require(minlength >= 0, "bincount: minlength is {}, but must not be negative", minlength);
  std::optional<Array> addends;
  if (weights) {
    addends = ops::brought_to("bincount", *weights, x.device());
    require(addends->shape() == x.shape(), "bincount: weights of shape {} do not match the shape {}", addends->shape(),
            x.shape());
  }
  int64_t bins = minlength;
  if (x.size() > 0) {
    // As unsigned, a negative number is greater than any other.
    const auto greatest = graph::read<uint64_t>(max(astype(x, uint64)).impl());
    require(greatest < max_elements, "bincount: takes values from 0 to below 2^56, not {}",
            is_signed(x.dtype()) ? std::to_string(static_cast<int64_t>(greatest)) : std::to_string(greatest));
    bins = std::max(bins, static_cast<int64_t>(greatest) + 1);
  }
  ops::check_shape("bincount", {bins});
  return ops::totals_of_keys(x, addends, bins);
}

Array ops::totals_of_keys(const Array& x, const std::optional<Array>& weights, int64_t bins) {
  if (!weights && x.size() > 0 && bins <= most_tallied_bins) return count_in_tallies(x, bins);
  if (!weights && x.size() > 0 && x.device().impl().target().is_gpu())
    return count_by_sorting(astype(x, ops::counting_dtype(bins + 1)), bins);
  const Array addends = weights ? *weights : broadcast_to(ones({}, {int64, x.device()}), x.shape());
  return ops::scatter(
      zeros({bins}, {addends.dtype(), x.device()}),
      {.target = layout::View::row_major({bins}), .keys = x, .updates = addends, .op = &math::find_op("add")});
}

}  // namespace isobit
