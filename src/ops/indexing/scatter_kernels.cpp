#include "block/folds.h"
#include "block/group.h"
#include "block/scratch.h"
#include "fusion/plan.h"
#include "math/number.h"
#include "ops/indexing/kernels.h"
#include "ops/sort/kernels.h"

namespace isobit::ops {
namespace {

using block::fields_of;
using block::number_of;
using math::Number;

/// A run is long if it holds two positions that are multiples of this. Then it gets groups of its own.
constexpr int long_run = 512;
constexpr int cpu_chunk = 64;
constexpr int prefetched_bytes = 4096;

/// How a thread finds its updates.
enum class Walk : std::uint8_t {
  in_turn,      // it takes them all
  distinct,     // it takes one
  by_key,       // its run lies between two bounds
  by_position,  // its run starts at its own number and ends at its bound, if it is the first with its key
};

/// The parameters and arguments that all the kernels which apply updates have in common.
struct ScatterForm {
  /// How one array's rows lie. The first stride is from row to row.
  struct RowLayout {
    int memory;
    Argument offset;
    ir::ArgumentList strides;
  };
  /// The keys. If they are sorted, they come with their permutation and with the bounds of their runs.
  struct Keys {
    int memory;
    int permutation;
    int bounds;
    Argument range;
    Argument count;
  };

  Walk walk;
  DType dtype;
  const math::ElementwiseOp* op;
  /// A thread takes this many columns at once. With several, the target's are contiguous, and so are the updates'
  /// unless they repeat.
  int lanes;
  bool is_ragged;
  bool repeats;
  Keys keys;
  RowLayout updates;
  /// The memory of the old rows if it is not the target's, and else -1. They lie in the same places.
  int source;
  RowLayout target;
  /// The shape of a row, and how many vectors of `lanes` columns it has.
  ir::ArgumentList sizes;
  Argument pieces;
};

Walk walk_of(const KeyRuns& runs) { return runs.has_row_bounds() ? Walk::by_key : Walk::by_position; }

/// Reads and writes the rows of a scatter.
class ScatterRows {
 public:
  /// Some neighbouring columns.
  struct Columns {
    Value in_target;
    Value in_updates;
    Value guard;
  };

  ScatterRows(KernelBuilder& builder, const ScatterForm& form)
      : key_count(builder.argument(form.keys.range)),
        count(builder.argument(form.keys.count)),
        pieces(builder.argument(form.pieces)),
        builder_(builder),
        form_(form),
        target_(builder, form.target),
        updates_(builder, form.updates),
        sizes_(builder.arguments(form.sizes)) {}

  Value key_count;
  Value count;
  /// The number of vectors of `lanes` columns in a row.
  Value pieces;

  Value key(Value position) const { return convert(builder_.load({form_.keys.memory, position}), int64); }
  Value bound(Value item) const { return convert(builder_.load({form_.keys.bounds, item}), int64); }
  Value origin(Value position) const {
    return form_.keys.permutation < 0 ? position : builder_.load({form_.keys.permutation, position});
  }

  Columns columns(Value piece) const {
    std::vector<Value> sizes = sizes_;
    sizes.back() = block::divide_up(sizes.back(), form_.lanes);
    std::vector<Value> at = block::unravel({}, piece, sizes);
    at.back() = at.back() * form_.lanes;
    return {target_.start_of(at), updates_.start_of(at), form_.is_ragged ? sizes_.back() - at.back() : Value()};
  }

  Number update(Value origin, const Columns& columns) const {
    const ir::Address from = address(updates_, origin, columns.in_updates, columns.guard);
    if (!form_.repeats) return block::load_number(builder_, from, form_.dtype, form_.lanes);
    return splat(block::load_number(builder_, {from.memory, from.index}, form_.dtype), form_.lanes);
  }

  void prefetch(Value origin, const Columns& columns) const {
    block::prefetch(builder_, address(updates_, origin, columns.in_updates, {}), form_.dtype, form_.lanes);
  }

  /// Loads an element in the dtype that holds it between updates, which is float32 for a 16-bit float.
  Number old(Value key, const Columns& columns) const {
    return math::cast(old_bits(key, columns), widened(form_.dtype));
  }

  void copy(Value key, const Columns& columns) const {
    block::store_number(builder_, address(target_, key, columns.in_target, columns.guard), old_bits(key, columns));
  }

  block::Fields combine(const block::Fields& held, const Number& update) const {
    const DType dtype = widened(form_.dtype);
    return fields_of(math::apply(*form_.op, std::array{number_of(held), math::cast(update, dtype)}, dtype));
  }

  void store(Value key, const Columns& columns, Number value, Value guard = {}) const {
    // Settling NaNs here keeps that out of the chain of updates.
    if (form_.op != nullptr && is_inexact(form_.dtype)) value = per_part(ir::canonical, value);
    block::store_number(builder_, address(target_, key, columns.in_target, block::both(columns.guard, guard)),
                        math::cast(value, form_.dtype));
  }

  void apply_one(Value key, Value position, const Columns& columns) const {
    const Number fresh = update(origin(position), columns);
    store(key, columns, form_.op != nullptr ? number_of(combine(fields_of(old(key, columns)), fresh)) : fresh);
  }

  /// The positions are those of a run that is not empty.
  void apply_run(Value key, Value first, Value end, const Columns& columns) const {
    if (form_.op == nullptr) return apply_one(key, end - 1, columns);
    const int in_flight = builder_.is_gpu() ? 6 : 1;
    const int rows_ahead = std::clamp(prefetched_bytes / (form_.lanes * itemsize(form_.dtype)), 8, 64);
    const block::FieldsVariable held(fields_of(old(key, columns)));
    const auto origins_from = [&](Value position) {
      block::Fields origins(in_flight);
      for (int i = 0; i < in_flight; ++i) origins[i] = origin(min(position + i, end - 1));
      return origins;
    };
    // The permutation is read a round ahead, so that each round waits for memory once.
    const block::FieldsVariable origins(origins_from(first));
    builder_.for_range(first, end, in_flight, [&](Value position) {
      if (!builder_.is_gpu()) prefetch(origin(min(position + rows_ahead, count - 1)), columns);
      std::vector<Number> loaded;
      for (const Value row : origins.get()) loaded.push_back(update(row, columns));
      origins.set(origins_from(position + in_flight));
      for (int i = 0; i < in_flight; ++i) {
        const block::Fields next = combine(held.get(), loaded[i]);
        held.set(i == 0 ? next : block::choose(position + i < end, next, held.get()));
      }
    });
    store(key, columns, number_of(held.get()));
  }

 private:
  struct RowAddresses {
    RowAddresses(KernelBuilder& builder, const ScatterForm::RowLayout& rows)
        : memory(rows.memory), offset(builder.argument(rows.offset)), strides(builder.arguments(rows.strides)) {}

    int memory;
    Value offset;
    std::vector<Value> strides;

    Value start_of(const std::vector<Value>& at) const {
      Value position = offset;
      for (int axis = 0; axis < length(at); ++axis) position = position + at[axis] * strides[axis + 1];
      return position;
    }
  };

  ir::Address address(const RowAddresses& rows, Value row, Value start, Value guard) const {
    return {rows.memory, start + convert(row, int64) * rows.strides[0], {}, guard, {.aligned = builder_.is_gpu()}};
  }

  Number old_bits(Value key, const Columns& columns) const {
    ir::Address from = address(target_, key, columns.in_target, columns.guard);
    if (form_.source >= 0) from.memory = form_.source;
    return block::load_number(builder_, from, form_.dtype, form_.lanes);
  }

  KernelBuilder& builder_;
  const ScatterForm& form_;
  RowAddresses target_;
  RowAddresses updates_;
  std::vector<Value> sizes_;
};

struct ApplyInTurn {
  ScatterForm form;

  void build(KernelBuilder& builder) const {
    const ScatterRows table(builder, form);
    builder.for_each_item(table.pieces, 1, [&](Value piece) {
      const ScatterRows::Columns columns = table.columns(piece);
      builder.for_range(0, table.count, 1, [&](Value position) {
        const Value key = table.key(position);
        builder.if_then(key < table.key_count, [&] { table.apply_one(key, position, columns); });
      });
    });
  }
};

struct ApplyShortRuns {
  ScatterForm form;

  void build(KernelBuilder& builder) const {
    const ScatterRows table(builder, form);
    const Value runs = form.walk == Walk::by_key ? table.key_count : table.count;
    builder.for_each_item(runs * table.pieces, cpu_chunk, [&](Value item) {
      const auto [run, piece] = block::divide(item, table.pieces);
      const ScatterRows::Columns columns = table.columns(piece);
      const Value key = form.walk == Walk::by_key ? run : table.key(run);
      if (form.walk == Walk::distinct)
        return builder.if_then(key < table.key_count, [&, run = run] { table.apply_one(key, run, columns); });
      const Value first = form.walk == Walk::by_key ? table.bound(run) : run;
      const Value end = table.bound(form.walk == Walk::by_key ? run + 1 : run);
      if (form.source >= 0) builder.if_then(first == end, [&] { table.copy(key, columns); });
      Value is_own = (first < end) & (key < table.key_count);
      if (form.op != nullptr) is_own = is_own & (((first + (long_run - 1)) & -long_run) + long_run >= end);
      builder.if_then(is_own, [&] { table.apply_run(key, first, end, columns); });
    });
  }
};

/// A chain of additions cannot be cut, but its loads can. The whole group loads a page of updates while a thread for
/// each column adds up the page before, so the chain never waits for memory.
void apply_run_together(KernelBuilder& builder, const ScatterRows& table, Value key, Value first, Value end,
                        Value block, int width, DType dtype) {
  constexpr int unroll = 32;
  const int loads = 128 / std::max(itemsize(dtype), 4);
  // The warp that adds does nothing else, unless it is a good part of the group.
  const int idle = builder.threads() >= 4 * builder.target.warp_size ? builder.target.warp_size : 0;
  const int loaders = builder.threads() - idle;
  const Value loader = builder.thread() - idle;
  const int rows_at_once = loaders / width;
  const int page_rows = rows_at_once * loads;
  const Value column = builder.thread() & (width - 1);
  const Value piece = block * width + convert(column, int64);
  const ScatterRows::Columns columns = table.columns(min(piece, table.pieces - 1));
  const Value own_row = max(loader, 0) >> floor_log2(width);
  const auto load_origins = [&](Value page) {
    const Value start = min(page, end - 1);
    const Value last_row = convert(min(end - 1 - start, page_rows), int32);
    block::Fields origins(loads);
    for (int i = 0; i < loads; ++i)
      origins[i] = table.origin(start + convert(min(own_row + i * rows_at_once, last_row), int64));
    return origins;
  };

  std::vector<block::FieldsVariable> updates;
  for (const Value origin : load_origins(first)) updates.emplace_back(fields_of(table.update(origin, columns)));
  const block::FieldsVariable origins(load_origins(first + page_rows));
  const block::FieldsVariable held(fields_of(table.old(key, columns)));
  // A column's rows lie side by side, so that one access fetches several, and the columns start in different banks.
  const int lanes = 16 / itemsize(part_dtype(dtype));
  const int pitch = static_cast<int>(round_up(page_rows, 8 * lanes)) + lanes;
  const block::Scratch staging(updates[0].get(), width * pitch, ir::Memory::Space::shared);
  const auto take_rows = [&](Value from, Value to, int step) {
    builder.for_range(from, to, step, [&](Value row) {
      for (int i = 0; i < step; i += lanes) {
        for (const block::Fields& update :
             block::lanes_of(staging.load_aligned(column * pitch + row + i, std::min(step, lanes))))
          held.set(table.combine(held.get(), number_of(update)));
      }
    });
  };
  builder.for_range(first, end, page_rows, [&](Value page) {
    for (int i = 0; i < loads; ++i)
      staging.store(column * pitch + own_row + i * rows_at_once, updates[i].get(), loader >= 0);
    builder.barrier();
    builder.if_then(loader >= 0, [&] {
      for (int i = 0; i < loads; ++i) updates[i].set(fields_of(table.update(origins.get()[i], columns)));
      origins.set(load_origins(page + 2 * page_rows));
    });
    const Value rows = select(builder.thread() < width, convert(min(end - page, page_rows), int32), 0);
    take_rows(rows.like(0), rows & -unroll, unroll);
    take_rows(rows & -unroll, rows, 1);
    builder.barrier();
  });
  table.store(key, columns, number_of(held.get()), (builder.thread() < width) & (piece < table.pieces));
}

/// A group takes `width` pieces of the long runs whose first multiple of `long_run` is one of its own.
struct ApplyLongRuns {
  ScatterForm form;
  int width;
  int multiples_per_group;

  void build(KernelBuilder& builder) const {
    const ScatterRows table(builder, form);
    // A run's blocks should start at the same time. On a GPU neighbouring groups do, and on a CPU distant ones do.
    auto [stretch, block] = block::divide(builder.group(), block::divide_up(table.pieces, width));
    if (!builder.is_gpu())
      std::tie(block, stretch) =
          block::divide(builder.group(), block::divide_up(table.count, multiples_per_group * long_run));
    const auto position_of = [&, stretch = stretch](Value multiple) {
      return (stretch * multiples_per_group + convert(multiple, int64)) * long_run;
    };
    const auto key_or_none = [&](Value position) {
      return select(bits(position) < bits(table.count), table.key(max(min(position, table.count - 1), 0)), -1);
    };
    const int firsts = builder.scratch(int32, multiples_per_group);
    builder.share_out(multiples_per_group, [&](Value multiple) {
      const Value position = position_of(multiple);
      const Value key = key_or_none(position);
      const Value is_first = (key != key_or_none(position - long_run)) & (key == key_or_none(position + long_run));
      builder.store({firsts, multiple}, select(is_first & (bits(key) < bits(table.key_count)), multiple.like(1), 0));
    });
    if (builder.is_gpu()) builder.barrier();

    builder.for_range(0, builder.integer(multiples_per_group, int32), 1, [&, block = block](Value multiple) {
      builder.if_then(builder.load({firsts, multiple}) != 0, [&] {
        const Value position = position_of(multiple);
        const Value key = table.key(position);
        const Value first = form.walk == Walk::by_key
                                ? table.bound(key)
                                : block::partition_point(max(position - long_run, 0), position,
                                                         [&](Value at) { return table.key(at) < key; });
        const Value end = table.bound(form.walk == Walk::by_key ? key + 1 : first);
        if (builder.is_gpu()) return apply_run_together(builder, table, key, first, end, block, width, form.dtype);
        table.apply_run(key, first, end, table.columns(block));
      });
    });
  }
};

/// Finds where the runs of sorted keys start or end, as a Walk needs them.
struct FindBounds {
  Walk walk;
  DType counting;
  int keys;
  int bounds;
  Argument key_count;
  Argument bound_count;

  void build(KernelBuilder& builder) const {
    const Value count = builder.argument(key_count);
    const auto key = [&](Value position) { return convert(builder.load({keys, position}), int64); };
    builder.for_each_item(builder.argument(bound_count), 16 * cpu_chunk, [&](Value item) {
      Value bound;
      if (walk == Walk::by_key) {
        bound = block::partition_point(count.like(0), count, [&](Value at) { return key(at) < item; });
      } else {
        // Most runs have one update, and need no search.
        const Value own = key(item);
        const Value is_first = (item == 0) | (key(max(item - 1, 0)) != own);
        const Value goes_on = is_first & (key(min(item + 1, count - 1)) == own);
        const Value end = block::partition_point(item + 1, select(goes_on, count, item + 1),
                                                 [&](Value at) { return key(at) == own; });
        bound = select(is_first, end, item);
      }
      builder.store({bounds, item}, convert(bound, counting));
    });
  }
};

/// A GPU's vectors must be aligned, and a CPU's may be cut short.
int lanes_of(const Scatter& scatter, int most_bytes, const Target& target) {
  const int64_t width = scatter.target.shape.back();
  const int64_t step = scatter.updates.strides.back();
  if (scatter.target.strides.back() != 1 || (step != 0 && step != 1)) return 1;
  const int most = std::clamp(most_bytes / itemsize(scatter.dtype), 1, 128);
  if (!target.is_gpu()) return static_cast<int>(std::min<int64_t>(most, ceil_pow2(width)));
  int64_t spacings = most | width;
  for (const layout::View* view : {&scatter.target, &scatter.updates}) {
    spacings |= view->offset;
    for (int axis = 0; axis < view->rank() - 1; ++axis) spacings |= view->strides[axis];
  }
  return static_cast<int>(spacings & -spacings);
}

/// Joins the axes of the rows where it can, and leaves them at least one.
void merge_rows(layout::View& target, layout::View& updates) {
  if (layout::merge_axes(target.shape, std::array{&target.strides, &updates.strides}, 1, target.rank()) == 0) {
    for (Shape* numbers : {&target.shape, &target.strides, &updates.strides}) numbers->push_back(1);
  }
  const int64_t count = updates.shape[0];
  updates.shape = target.shape;
  updates.shape[0] = count;
}

/// Whether the keys must be sorted. Otherwise they all differ, or it is quicker to apply the updates one by one.
bool sorts(const Scatter& scatter, const Target& target) {
  if (scatter.are_distinct) return false;
  // Applied one by one, each update would be rounded to 16 bits.
  if (is_half(scatter.dtype) && scatter.op != nullptr) return true;
  if (target.is_gpu()) return scatter.count() > 32;
  // Sorting a key costs a core as much as a few lines of updates do.
  const int64_t row_bytes = scatter.updates.size() / scatter.count() * itemsize(scatter.dtype);
  return row_bytes > 64 && scatter.count() > 256;
}

/// Adds the launches of a scatter whose rows are merged, and lie where its views say.
struct ScatterPlanner {
  Plan& plan;
  const Scatter& scatter;
  Tensor keys;
  Tensor updates;
  Tensor source;
  Tensor target;
  Tensor permutation{};
  Tensor bounds{};

  void add_launches() {
    const bool is_gpu = plan.target.is_gpu();
    const int lanes = lanes_of(scatter, plan.target.vector_bytes * (is_gpu ? 1 : 8), plan.target);
    if (!bounds.exists() && sorts(scatter, plan.target)) sort_keys();
    const Walk walk = bounds.exists()        ? walk_of(scatter.key_runs())
                      : scatter.are_distinct ? Walk::distinct
                                             : Walk::in_turn;
    if (walk == Walk::in_turn) {
      LaunchBuilder launch(plan, "scatter_in_turn", groups_for(pieces(lanes), 1, plan.target), updates.size());
      return launch.finish(ApplyInTurn{form(launch, walk, lanes)});
    }
    const int64_t runs = walk == Walk::by_key ? scatter.key_count() : scatter.count();
    LaunchBuilder launch(plan, "scatter", groups_for(runs * pieces(lanes), cpu_chunk, plan.target), updates.size());
    launch.finish(ApplyShortRuns{form(launch, walk, lanes)});
    // Narrow pieces spread one run over more cores.
    if (bounds.exists() && scatter.op != nullptr && scatter.count() > long_run)
      add_long_runs(walk, is_gpu ? 1 : lanes_of(scatter, 128, plan.target));
  }

  void sort_keys() {
    const KeyRuns runs = scatter.key_runs();
    const Tensor unsorted = std::exchange(keys, plan.temporary({runs.count}, keys.dtype));
    permutation = plan.temporary({runs.count}, keys.dtype);
    bounds = plan.temporary({runs.bound_count()}, keys.dtype);
    runs(plan, std::array{unsorted}, std::array{keys, permutation, bounds});
  }

  void add_long_runs(Walk walk, int lanes) const {
    const auto width = static_cast<int>(std::min<int64_t>({ceil_pow2(pieces(lanes)), 16, usual_threads(plan.target)}));
    const int64_t blocks = ceil_div(pieces(lanes), width);
    // Wide rows fill a GPU anyway, and each of its groups costs time even if it finds no long run.
    const int multiples_per_group = plan.target.is_gpu() && blocks >= 8 ? 64 : 16;
    const int64_t groups = ceil_div(scatter.count(), int64_t{multiples_per_group} * long_run) * blocks;
    LaunchBuilder launch(plan, "scatter_long", groups, updates.size());
    // Only the data says how much it touches.
    launch.most_touched = 0;
    launch.finish(ApplyLongRuns{form(launch, walk, lanes), width, multiples_per_group});
  }

  int64_t pieces(int lanes) const {
    const Shape& shape = scatter.target.shape;
    return scatter.target.size() / shape[0] / shape.back() * ceil_div(shape.back(), lanes);
  }

  ScatterForm form(LaunchBuilder& launch, Walk walk, int lanes) const {
    const bool moves_bits = scatter.op == nullptr && scatter.dtype != complex128;
    const auto held = [&](const Tensor& x) { return moves_bits ? x.as_bits() : x; };
    const auto rows = [&](int memory, const layout::View& view) {
      return ScatterForm::RowLayout{memory, launch.pass(view.offset), launch.pass_each(view.strides)};
    };
    return {.walk = walk,
            .dtype = held(target).dtype,
            .op = scatter.op,
            .lanes = lanes,
            .is_ragged = scatter.target.shape.back() % lanes != 0,
            .repeats = lanes > 1 && scatter.updates.strides.back() == 0,
            .keys = {.memory = launch.read(keys),
                     .permutation = launch.read(permutation),
                     .bounds = launch.read(bounds),
                     .range = launch.pass(scatter.key_count()),
                     .count = launch.pass(scatter.count())},
            .updates = rows(launch.read(held(updates)), scatter.updates),
            .source = launch.read(held(source)),
            .target = rows(launch.write(held(target)), scatter.target),
            .sizes = launch.pass_each(std::span(scatter.target.shape).subspan(1)),
            .pieces = launch.pass(pieces(lanes))};
  }
};

}  // namespace

void KeyRuns::operator()(Plan& plan, Tensors operands, Tensors results) const {
  const Sort sort{.rows = 1, .row_size = count, .bits = bits_below(key_count)};
  sort.add_launches(plan, fusion::packed(plan, operands[0]), results[0], results[1]);
  LaunchBuilder launch(plan, "scatter_bounds", groups_for(bound_count(), 16 * cpu_chunk, plan.target),
                       4 * bound_count());
  launch.finish(FindBounds{.walk = walk_of(*this),
                           .counting = counting(),
                           .keys = launch.read(results[0]),
                           .bounds = launch.write(results[2]),
                           .key_count = launch.pass(count),
                           .bound_count = launch.pass(bound_count())});
}

bool Scatter::visits_every_row(const Target& device) const {
  return sorts(*this, device) && key_runs().has_row_bounds();
}

void Scatter::operator()(Plan& plan, Tensors operands, Tensors results) const {
  Scatter placed = *this;
  placed.target.offset += results[0].view.offset;
  placed.updates = operands[2].view;
  merge_rows(placed.target, placed.updates);
  ScatterPlanner{.plan = plan,
                 .scatter = placed,
                 .keys = fusion::packed(plan, operands[1]),
                 .updates = operands[2],
                 .source = operands[0].slot != results[0].slot ? fusion::packed(plan, operands[0]) : Tensor(),
                 .target = results[0],
                 .permutation = operands.size() > 3 ? fusion::packed(plan, operands[3]) : Tensor(),
                 .bounds = operands.size() > 3 ? fusion::packed(plan, operands[4]) : Tensor()}
      .add_launches();
}

}  // namespace isobit::ops
