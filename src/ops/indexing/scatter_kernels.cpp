#include "ops/indexing/scatter_kernels.h"

#include "block/folds.h"
#include "block/group.h"
#include "block/interleaved.h"
#include "block/scratch.h"
#include "math/cast.h"

namespace isobit::fusion {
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

/// All that the code depends on, but for the op.
struct Form {
  Walk walk;
  DType dtype;
  DType counting;
  std::uint8_t rank;
  /// A thread takes this many columns at once. With several, the target's are contiguous, and so are the updates'
  /// unless they repeat.
  std::uint8_t lanes;
  bool is_ragged;
  bool repeats;
  bool has_source;
};

Walk walk_of_runs(const Scatter& scatter) {
  return scatter.key_count() <= scatter.count() ? Walk::by_key : Walk::by_position;
}

/// Reads and writes the rows of a scatter.
class Table {
 public:
  /// Some neighbouring columns.
  struct Columns {
    Value in_target;
    Value in_updates;
    Value guard;
  };

  Table(JobBody& body, Form form, const math::ElementwiseOp* op)
      : builder_(body.builder), form_(form), op_(op), is_gpu_(body.is_gpu()) {
    const bool is_sorted = form.walk != Walk::in_turn && form.walk != Walk::distinct;
    keys_ = body.buffer(form.counting);
    updates_.memory = body.buffer(form.dtype);
    origins_ = is_sorted ? body.buffer(form.counting) : -1;
    bounds_ = is_sorted ? body.buffer(form.counting) : -1;
    source_ = body.buffer(form.dtype);
    target_.memory = form.has_source ? body.buffer(form.dtype) : source_;
    for (Value* word : {&key_count, &count, &pieces}) *word = body.word();
    for (int axis = 0; axis < form.rank; ++axis) sizes_.push_back(body.word());
    for (Side* side : {&target_, &updates_}) {
      side->offset = body.word();
      for (int axis = 0; axis <= form.rank; ++axis) side->strides.push_back(body.word());
    }
  }

  Value key_count;
  Value count;
  /// Of a row, each of `lanes` columns.
  Value pieces;

  Value key(Value position) const { return convert(builder_.load({keys_, position}), int64); }
  Value bound(Value item) const { return convert(builder_.load({bounds_, item}), int64); }
  Value origin(Value position) const { return origins_ < 0 ? position : builder_.load({origins_, position}); }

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

  /// An element as it is held between updates: a 16-bit float is a float32.
  Number old(Value key, const Columns& columns) const {
    return math::cast(old_bits(key, columns), widened(form_.dtype));
  }

  void copy(Value key, const Columns& columns) const {
    block::store_number(builder_, address(target_, key, columns.in_target, columns.guard), old_bits(key, columns));
  }

  block::Fields combine(const block::Fields& held, const Number& update) const {
    const DType dtype = widened(form_.dtype);
    return fields_of(math::apply(*op_, std::array{number_of(held), math::cast(update, dtype)}, dtype));
  }

  void store(Value key, const Columns& columns, Number value, Value guard = {}) const {
    // Settling NaNs here keeps that out of the chain of updates.
    if (op_ != nullptr && is_inexact(form_.dtype)) value = per_part(ir::canonical, value);
    block::store_number(builder_, address(target_, key, columns.in_target, block::both(columns.guard, guard)),
                        math::cast(value, form_.dtype));
  }

  void apply_one(Value key, Value position, const Columns& columns) const {
    const Number fresh = update(origin(position), columns);
    store(key, columns, op_ != nullptr ? number_of(combine(fields_of(old(key, columns)), fresh)) : fresh);
  }

  /// The positions are those of a run that is not empty.
  void apply_run(Value key, Value first, Value end, const Columns& columns) const {
    if (op_ == nullptr) return apply_one(key, end - 1, columns);
    const int in_flight = is_gpu_ ? 6 : 1;
    const int rows_ahead = std::clamp(prefetched_bytes / (form_.lanes * itemsize(form_.dtype)), 8, 64);
    const block::FieldsVariable held(fields_of(old(key, columns)));
    const auto origins_from = [&](Value position) {
      block::Fields origins(in_flight);
      for (int i = 0; i < in_flight; ++i) origins[i] = origin(min(position + i, end - 1));
      return origins;
    };
    // The origins are a round ahead, so that each round waits for memory once.
    const block::FieldsVariable origins(origins_from(first));
    builder_.for_range(first, end, in_flight, [&](Value position) {
      if (!is_gpu_) prefetch(origin(min(position + rows_ahead, count - 1)), columns);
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
  struct Side {
    int memory = -1;
    Value offset;
    /// The first is from row to row.
    std::vector<Value> strides;

    Value start_of(const std::vector<Value>& at) const {
      Value position = offset;
      for (int axis = 0; axis < length(at); ++axis) position = position + at[axis] * strides[axis + 1];
      return position;
    }
  };

  ir::Address address(const Side& side, Value row, Value start, Value guard) const {
    return {side.memory, start + convert(row, int64) * side.strides[0], {}, guard, {.aligned = is_gpu_}};
  }

  Number old_bits(Value key, const Columns& columns) const {
    ir::Address from = address(target_, key, columns.in_target, columns.guard);
    from.memory = source_;
    return block::load_number(builder_, from, form_.dtype, form_.lanes);
  }

  ir::Builder& builder_;
  Form form_;
  const math::ElementwiseOp* op_;
  bool is_gpu_;
  int keys_;
  int origins_;
  int bounds_;
  int source_;
  Side target_;
  Side updates_;
  std::vector<Value> sizes_;
};

void build_in_turn(JobBody& body, Form form, const math::ElementwiseOp* op) {
  const Table table(body, form, op);
  body.for_each_item(table.pieces, 1, [&](Value piece) {
    const Table::Columns columns = table.columns(piece);
    body.builder.for_range(0, table.count, 1, [&](Value position) {
      const Value key = table.key(position);
      body.builder.if_then(key < table.key_count, [&] { table.apply_one(key, position, columns); });
    });
  });
}

void build_short_runs(JobBody& body, Form form, const math::ElementwiseOp* op) {
  const Table table(body, form, op);
  const Value runs = form.walk == Walk::by_key ? table.key_count : table.count;
  body.for_each_item(runs * table.pieces, cpu_chunk, [&](Value item) {
    const auto [run, piece] = block::divide(item, table.pieces);
    const Table::Columns columns = table.columns(piece);
    const Value key = form.walk == Walk::by_key ? run : table.key(run);
    if (form.walk == Walk::distinct)
      return body.builder.if_then(key < table.key_count, [&, run = run] { table.apply_one(key, run, columns); });
    const Value first = form.walk == Walk::by_key ? table.bound(run) : run;
    const Value end = table.bound(form.walk == Walk::by_key ? run + 1 : run);
    if (form.has_source) body.builder.if_then(first == end, [&] { table.copy(key, columns); });
    Value is_own = (first < end) & (key < table.key_count);
    if (op != nullptr) is_own = is_own & (((first + (long_run - 1)) & -long_run) + long_run >= end);
    body.builder.if_then(is_own, [&] { table.apply_run(key, first, end, columns); });
  });
}

/// A chain of additions cannot be cut, but its loads can. The whole group loads a page of updates while a thread for
/// each column adds up the page before, so the chain never waits for memory.
void apply_run_together(JobBody& body, const Table& table, Value key, Value first, Value end, Value block, int width,
                        DType dtype) {
  constexpr int unroll = 32;
  ir::Builder& builder = body.builder;
  const int loads = 128 / std::max(itemsize(dtype), 4);
  // The warp that adds does nothing else, unless it is a good part of the group.
  const int idle = body.threads() >= 4 * body.target.warp_size ? body.target.warp_size : 0;
  const int loaders = body.threads() - idle;
  const Value loader = body.thread() - idle;
  const int rows_at_once = loaders / width;
  const int page_rows = rows_at_once * loads;
  const Value column = body.thread() & (width - 1);
  const Value piece = block * width + convert(column, int64);
  const Table::Columns columns = table.columns(min(piece, table.pieces - 1));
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
    const Value rows = select(body.thread() < width, convert(min(end - page, page_rows), int32), 0);
    take_rows(rows.like(0), rows & -unroll, unroll);
    take_rows(rows & -unroll, rows, 1);
    builder.barrier();
  });
  table.store(key, columns, number_of(held.get()), (body.thread() < width) & (piece < table.pieces));
}

/// A group takes `width` pieces of the long runs whose first multiple of `long_run` is one of its own.
void build_long_runs(JobBody& body, Form form, const math::ElementwiseOp* op, int width, int multiples_per_group) {
  ir::Builder& builder = body.builder;
  const Table table(body, form, op);
  // A run's blocks should start together: a GPU starts neighbouring groups so, and a CPU's cores take distant ones.
  auto [stretch, block] = block::divide(body.group(), block::divide_up(table.pieces, width));
  if (!body.is_gpu())
    std::tie(block, stretch) =
        block::divide(body.group(), block::divide_up(table.count, multiples_per_group * long_run));
  const auto position_of = [&, stretch = stretch](Value multiple) {
    return (stretch * multiples_per_group + convert(multiple, int64)) * long_run;
  };
  const auto key_or_none = [&](Value position) {
    return select(bits(position) < bits(table.count), table.key(max(min(position, table.count - 1), 0)), -1);
  };
  const int firsts = body.scratch(int32, multiples_per_group);
  body.share_out(multiples_per_group, [&](Value multiple) {
    const Value position = position_of(multiple);
    const Value key = key_or_none(position);
    const Value is_first = (key != key_or_none(position - long_run)) & (key == key_or_none(position + long_run));
    builder.store({firsts, multiple}, select(is_first & (bits(key) < bits(table.key_count)), multiple.like(1), 0));
  });
  if (body.is_gpu()) builder.barrier();

  builder.for_range(0, body.constant(multiples_per_group, int32), 1, [&, block = block](Value multiple) {
    builder.if_then(builder.load({firsts, multiple}) != 0, [&] {
      const Value position = position_of(multiple);
      const Value key = table.key(position);
      const Value first = form.walk == Walk::by_key
                              ? table.bound(key)
                              : body.partition_point(max(position - long_run, 0), position,
                                                     [&](Value at) { return table.key(at) < key; });
      const Value end = table.bound(form.walk == Walk::by_key ? key + 1 : first);
      if (body.is_gpu()) return apply_run_together(body, table, key, first, end, block, width, form.dtype);
      table.apply_run(key, first, end, table.columns(block));
    });
  });
}

void build_bounds(JobBody& body, Walk walk, DType counting) {
  const int keys = body.buffer(counting);
  const int bounds = body.buffer(counting);
  const Value count = body.word();
  const auto key = [&](Value position) { return convert(body.builder.load({keys, position}), int64); };
  body.for_each_item(body.word(), 16 * cpu_chunk, [&](Value item) {
    Value bound;
    if (walk == Walk::by_key) {
      bound = body.partition_point(count.like(0), count, [&](Value at) { return key(at) < item; });
    } else {
      // Most runs have one update, and need no search.
      const Value own = key(item);
      const Value is_first = (item == 0) | (key(max(item - 1, 0)) != own);
      const Value goes_on = is_first & (key(min(item + 1, count - 1)) == own);
      const Value end =
          body.partition_point(item + 1, select(goes_on, count, item + 1), [&](Value at) { return key(at) == own; });
      bound = select(is_first, end, item);
    }
    body.builder.store({bounds, item}, convert(bound, counting));
  });
}

/// A GPU's vectors must be aligned, and a CPU's may be cut short.
int lanes_of(const Scatter& scatter, int most_bytes, const Target& target) {
  const int64_t width = scatter.target.shape.back();
  const int64_t step = scatter.updates.strides.back();
  if (scatter.target.strides.back() != 1 || (step != 0 && step != 1)) return 1;
  const int most = std::clamp(most_bytes / itemsize(scatter.dtype), 1, 128);
  if (target.family == Target::Family::cpu) return static_cast<int>(std::min<int64_t>(most, ceil_pow2(width)));
  int64_t spacings = most | width;
  for (const layout::View* view : {&scatter.target, &scatter.updates}) {
    spacings |= view->offset;
    for (int axis = 0; axis < view->rank() - 1; ++axis) spacings |= view->strides[axis];
  }
  return static_cast<int>(spacings & -spacings);
}

/// The form of a launch and its words.
struct Setup {
  Setup(const Scatter& scatter, Walk walk, int lanes) {
    const Shape& shape = scatter.target.shape;
    const bool moves_bits = scatter.op == nullptr && scatter.dtype != complex128;
    form = {.walk = walk,
            .dtype = moves_bits ? bits_dtype(scatter.dtype) : scatter.dtype,
            .counting = scatter.counting(),
            .rank = static_cast<std::uint8_t>(shape.size() - 1),
            .lanes = static_cast<std::uint8_t>(lanes),
            .is_ragged = shape.back() % lanes != 0,
            .repeats = lanes > 1 && scatter.updates.strides.back() == 0,
            .has_source = scatter.has_source};
    pieces = scatter.target.size() / shape[0] / shape.back() * ceil_div(shape.back(), lanes);
    size = {0, scatter.updates.size(), {scatter.key_count(), scatter.count(), pieces}};
    size.words.insert(size.words.end(), shape.begin() + 1, shape.end());
    for (const layout::View* view : {&scatter.target, &scatter.updates}) {
      size.words.push_back(view->offset);
      size.words.insert(size.words.end(), view->strides.begin(), view->strides.end());
    }
  }

  Form form{};
  int64_t pieces;
  JobSize size{};
};

int usual_lanes(const Scatter& scatter, const Target& target) {
  return lanes_of(scatter, target.vector_bytes * (target.family == Target::Family::cpu ? 8 : 1), target);
}

Job short_runs(const Scatter& scatter, Walk walk, const Target& target) {
  Setup setup(scatter, walk, usual_lanes(scatter, target));
  const int64_t runs = walk == Walk::by_key ? scatter.key_count() : scatter.count();
  setup.size.groups = groups_for(runs * setup.pieces, cpu_chunk, target);
  return make_job("scatter", target, setup.size, build_short_runs, setup.form, scatter.op);
}

Job long_runs(const Scatter& scatter, const Target& target) {
  // Narrow pieces spread one run over more cores.
  const bool is_gpu = target.family == Target::Family::gpu;
  Setup setup(scatter, walk_of_runs(scatter), is_gpu ? 1 : lanes_of(scatter, 128, target));
  const int64_t width = is_gpu ? std::min<int64_t>({ceil_pow2(setup.pieces), 16, job_threads(target)}) : 1;
  const int64_t blocks = ceil_div(setup.pieces, width);
  // Wide rows fill a GPU anyway, and each of its groups costs time even if it finds no long run.
  const int multiples_per_group = is_gpu && blocks >= 8 ? 64 : 16;
  setup.size.groups = ceil_div(scatter.count(), int64_t{multiples_per_group} * long_run) * blocks;
  Job job = make_job("scatter_long", target, setup.size, build_long_runs, setup.form, scatter.op,
                     static_cast<int>(width), multiples_per_group);
  job.most_touched = 0;
  return job;
}

}  // namespace

Scatter with_merged_rows(Scatter scatter) {
  layout::View& target = scatter.target;
  layout::View& updates = scatter.updates;
  if (layout::merge_axes(target.shape, std::array{&target.strides, &updates.strides}, 1, target.rank()) == 0) {
    for (Shape* numbers : {&target.shape, &target.strides, &updates.strides}) numbers->push_back(1);
  }
  const int64_t count = scatter.count();
  updates.shape = target.shape;
  updates.shape[0] = count;
  return scatter;
}

bool goes_in_turn(const Scatter& scatter, const Target& target) {
  // In turn, each update would be rounded.
  if (is_half(scatter.dtype) && scatter.op != nullptr) return false;
  if (target.family == Target::Family::gpu) return scatter.count() <= 32;
  // Sorting a key costs a core as much as a few lines of updates do.
  const int64_t row_bytes = scatter.updates.size() / scatter.count() * itemsize(scatter.dtype);
  return row_bytes <= 64 || scatter.count() <= 256;
}

Job scatter_in_turn(const Scatter& scatter, const Target& target) {
  Setup setup(scatter, Walk::in_turn, usual_lanes(scatter, target));
  setup.size.groups = groups_for(setup.pieces, 1, target);
  return make_job("scatter_in_turn", target, setup.size, build_in_turn, setup.form, scatter.op);
}

Job scatter_distinct(const Scatter& scatter, const Target& target) {
  return short_runs(scatter, Walk::distinct, target);
}

bool visits_every_row(const Scatter& scatter) { return walk_of_runs(scatter) == Walk::by_key; }

int64_t run_bounds(const Scatter& scatter) {
  return walk_of_runs(scatter) == Walk::by_key ? scatter.key_count() + 1 : scatter.count();
}

Job find_runs(const Scatter& scatter, const Target& target) {
  const int64_t bounds = run_bounds(scatter);
  return make_job("scatter_bounds", target,
                  {groups_for(bounds, 16 * cpu_chunk, target), 4 * bounds, {scatter.count(), bounds}}, build_bounds,
                  walk_of_runs(scatter), scatter.counting());
}

std::vector<Job> scatter_runs(const Scatter& scatter, const Target& target) {
  std::vector<Job> jobs{short_runs(scatter, walk_of_runs(scatter), target)};
  if (scatter.op != nullptr && scatter.count() > long_run) jobs.push_back(long_runs(scatter, target));
  return jobs;
}

}  // namespace isobit::fusion
