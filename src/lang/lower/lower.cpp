#include "block/folds.h"
#include "block/group.h"
#include "block/loops.h"
#include "block/scratch.h"
#include "block/tile.h"
#include "lang/analyze/lanes.h"
#include "lang/lower/control_flow.h"
#include "lang/lower/narration.h"

// Deals a phase's iterations out to groups, threads and lanes. A group leaves one leaf for each total: the subtree over
// its own iterations.
namespace isobit::lang {
namespace {

using ir::Value;

std::vector<Value> counts_of(Frame& frame, DType dtype) {
  std::vector<Value> counts(frame.program[frame.phase.first].operands.size());
  for (int axis = 0; axis < length(counts); ++axis)
    counts[axis] = frame.argument({ArgumentKind::count, 0, axis}, dtype);
  return counts;
}

Id first_total(const Frame& frame) { return frame.program[frame.phase.first].end; }

void store_leaf(Frame& frame, Id total, const Fields& leaf) {
  const Value guard = frame.is_gpu() ? frame.builder.thread_id(int32) == 0 : Value();
  frame.store(BufferKind::leaves, total, frame.builder.group_id(int64), number_of(leaf), guard);
}

void lower_serial(Frame& frame, Arrays& arrays) {
  ControlFlow(frame, arrays, nullptr).run_serial_phase();
  if (frame.variant.role.pass == Role::Pass::narrate) return;
  for (const Id cell : frame.phase.cells)
    frame.store(BufferKind::cell, cell, frame.builder.constant({int32}, 0), frame.get(cell));
}

/// Returns null unless the loop is a grid of programs.
std::unique_ptr<Tiles> tiles_for(Frame& frame, Arrays& arrays) {
  if (frame.program[frame.phase.first].slot == 0) return nullptr;
  return frame.is_gpu() ? gpu_tiles(frame, arrays) : cpu_tiles(frame, arrays);
}

/// The totals keep the tree order, so their bits do not depend on how the loop runs.
void lower_in_order(Frame& frame, Arrays& arrays) {
  ir::Builder& builder = frame.builder;
  const std::unique_ptr<Tiles> tiles = tiles_for(frame, arrays);
  ControlFlow body(frame, arrays, tiles.get());
  std::vector<block::CarryStack> trees;
  for (const Id total : frame.totals()) {
    const Statement& statement = frame.program[total];
    trees.emplace_back(identity(builder, statement, 1), 1, max_elements, statement.reduction->combine);
  }
  const Value zero = builder.constant({int64}, 0);
  const ir::Variable number(zero);
  const auto iterate = [&](const std::vector<Value>& at) {
    if (tiles != nullptr) tiles->between_programs();
    arrays.set_iteration(number.get());
    const std::vector<Fields> leaves = body.run_iterations({at});
    for (int i = 0; i < length(trees); ++i) trees[i].push(number.get(), zero, leaves[i]);
    number.set(number.get() + 1);
  };

  const std::vector<Id>& counts = frame.program[frame.phase.first].operands;
  const std::function<void(std::vector<Value>)> nest = [&](std::vector<Value> at) {
    if (at.size() == counts.size()) return iterate(at);
    const Value count = frame.get(counts[at.size()]).real;
    const ir::Variable counter(count.like(0));
    builder.while_loop([&] { return block::both(counter.get() < count, arrays.is_healthy()); },
                       [&] {
                         at.push_back(counter.get());
                         nest(at);
                         counter.set(at.back() + 1);
                       });
  };
  nest({});
  for (int i = 0; i < length(trees); ++i) store_leaf(frame, first_total(frame) + i, trees[i].total(number.get(), zero));
}

void lower_programs(Frame& frame, Arrays& arrays) {
  const std::unique_ptr<Tiles> tiles = tiles_for(frame, arrays);
  const Value group = frame.builder.group_id(arrays.scalar_dtype());
  arrays.set_iteration(group);
  Id total = first_total(frame);
  const Iterations one{block::unravel({}, group, counts_of(frame, group.dtype()))};
  for (const Fields& leaf : ControlFlow(frame, arrays, tiles.get()).run_iterations(one))
    store_leaf(frame, total++, leaf);
}

void lower_gpu_loop(Frame& frame, Arrays& arrays) {
  const Variant& variant = frame.variant;
  const std::vector<Value> counts = counts_of(frame, variant.index_dtype);
  const Value numbers = pack(block::thread_iterations(frame.builder, variant.lanes, variant.index_dtype));
  Value all = counts[0].like(1);
  for (const Value count : counts) all = all * count;
  const Iterations own{.at = block::unravel({}, numbers, counts), .mask = numbers < all};
  arrays.set_iteration(numbers);

  block::Group group(frame.builder, variant.warp_size);
  const layout::Placement placement =
      layout::Dealer({variant.group_size * variant.lanes}).threads(0, variant.group_size).finish();
  Id total = first_total(frame);
  for (const Fields& leaf : ControlFlow(frame, arrays, nullptr).run_iterations(own)) {
    const block::Combine combine = frame.program[total].reduction->combine;
    store_leaf(frame, total++,
               reduce(group, {placement, block::lanes_of(leaf)}, 0, combine, block::Holders::first).registers[0]);
  }
}

/// Gives the last index's start. Vectors split the fewest cache lines if they begin at multiples of their size.
Value last_start(Frame& frame) {
  const Id index = frame.phase.first + length(frame.program[frame.phase.first].operands);
  return frame.get(frame.program[index].operands[0], int64);
}

void lower_cpu_loop(Frame& frame, Arrays& arrays) {
  ir::Builder& builder = frame.builder;
  const int lanes = frame.variant.lanes;
  const std::vector<Value> counts = counts_of(frame, int64);
  const Value chunk = frame.argument({ArgumentKind::chunk}, int64);
  std::vector<block::Scratch> leaves;
  for (const Id total : frame.totals()) {
    const Fields padding = identity(builder, frame.program[total], lanes);
    leaves.emplace_back(padding, most_leaves);
    builder.for_range(0, chunk.like(most_leaves), lanes, [&](Value at) { leaves.back().store(at, padding); });
  }

  // A short body gets a second copy with no guard, which runs every vector of a row except the last.
  constexpr int short_body = 120;
  ControlFlow body(frame, arrays, nullptr);
  const auto is_inner_loop = [](const Statement& statement) { return statement.kind == Kind::serial; };
  const bool is_short = lanes > 1 && frame.phase.last - frame.phase.first <= short_body &&
                        std::ranges::none_of(statements_of(frame.program, frame.phase), is_inner_loop);
  const auto visit = [&](const block::Site& site) {
    Value number = site.at[0];
    for (int axis = 1; axis < length(counts); ++axis) number = number * counts[axis] + site.at[axis];
    arrays.set_iteration(number + builder.lane_numbers({int64, lanes}));
    const Iterations iterations{.at = site.at, .is_ramp = lanes > 1, .count = lanes > 1 ? site.guard : Value()};
    const std::vector<Fields> own = body.run_iterations(iterations);
    for (int i = 0; i < length(own); ++i) leaves[i].store(number & (chunk - 1), own[i], iterations.count);
  };
  block::for_each_vector(counts, chunk, is_short ? lanes : 0, lanes, visit, last_start(frame));

  for (int i = 0; i < length(leaves); ++i) {
    const Id total = first_total(frame) + i;
    leaves[i].reduce(frame.program[total].reduction->combine, 1, most_leaves, 1, lanes);
    store_leaf(frame, total, leaves[i].load(chunk.like(0), 1));
  }
}

void lower_narration(Frame& frame, Arrays& arrays) {
  const std::unique_ptr<Tiles> tiles = tiles_for(frame, arrays);
  ControlFlow body(frame, arrays, tiles.get());
  for_each_narrated(frame, arrays, [&](const std::vector<Value>& at) {
    if (tiles != nullptr) tiles->between_programs();
    body.run_iterations({at});
  });
}

void lower_loop(Frame& frame, Arrays& arrays) {
  if (frame.variant.role.pass == Role::Pass::narrate) return lower_narration(frame, arrays);
  if (frame.variant.role.is_serial && frame.variant.role.deferred.empty()) return lower_in_order(frame, arrays);
  if (frame.program[frame.phase.first].slot > 0) return lower_programs(frame, arrays);
  frame.is_gpu() ? lower_gpu_loop(frame, arrays) : lower_cpu_loop(frame, arrays);
}

void lower_phase(Frame& frame, Arrays& arrays) {
  const Statement& first = frame.program[frame.phase.first];
  const Role& role = frame.variant.role;
  if (first.kind != Kind::parallel) {
    lower_serial(frame, arrays);
  } else if (role.is_gated || (role.speculates() && first.slot == 0)) {
    // Once iterations have met, speculating is of no more use. A program's threads must stay together, so they go on.
    const Value zero = frame.builder.constant({int32}, 0);
    const Value gate = frame.builder.load({frame.memory(BufferKind::gate, 0, uint64, false), zero});
    frame.builder.if_then(role.is_serial ? gate != 0 : gate == 0, [&] { lower_loop(frame, arrays); });
  } else {
    lower_loop(frame, arrays);
  }
}

}  // namespace

Lowered lower(const Program& program, const Phase& phase, Variant variant) {
  if (variant.family == Target::Family::cpu && variant.lanes > 1 && program[phase.first].slot == 0 &&
      !pays_to_vectorize(program, phase, variant.role, variant.notes, variant.lanes)) {
    variant.lanes = 1;
    variant.role.deferred.clear();
  }
  Frame frame(program, phase, variant);
  Arrays arrays(frame);
  if (variant.role.heeds_status) {
    const ir::Address status{frame.memory(BufferKind::status, 0, uint64, false), frame.builder.constant({int32}, 0)};
    frame.builder.if_then(frame.builder.load(status) == 0, [&] { lower_phase(frame, arrays); });
  } else {
    lower_phase(frame, arrays);
  }
  return frame.finish();
}

}  // namespace isobit::lang
