#include <algorithm>

#include "fusion/schedule.h"

namespace isobit::fusion {
namespace {

using Kind = Term::Kind;

/// The strides of `count` partials for each result, with the partial's number in the last axis.
Strides partials_strides(const Problem& problem, int64_t count, bool are_inner) {
  Strides strides = layout::row_major_strides({problem.shape.begin(), problem.shape.begin() + problem.kept_rank});
  for (int64_t& stride : strides) stride *= are_inner ? count : 1;
  strides.resize(problem.rank(), 0);
  strides.back() = are_inner ? 1 : problem.kept_size();
  return strides;
}

void store_result(Problem& problem, int id, Port port) {
  problem.add({.kind = Kind::store, .dtype = problem.terms[id].dtype, .stage = Stage::result, .operands = {id, -1, -1}},
              std::move(port));
}

/// Stores one field of a reduction's total, as it is before the projection.
void store_field(Problem& problem, int reduction, int field, Port port) {
  const DType dtype = problem.terms[problem.terms[reduction].operands[field]].dtype;
  const int total = problem.add(
      {.kind = Kind::partial, .dtype = dtype, .stage = Stage::result, .slot = field, .operands = {reduction, -1, -1}});
  store_result(problem, total, std::move(port));
}

/// With no reduction left, every axis is kept. A map walks them in the order of its store.
void make_map(Problem& problem) {
  const Strides& strides = problem.ports[std::ranges::find(problem.terms, Kind::store, &Term::kind)->slot].strides;
  Axes order = layout::axes_in_order(problem.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
  problem.permute(order);
  problem.kept_rank = problem.rank();
}

}  // namespace

Problem split_off_rest(Problem& problem, const Choice& choice, runtime::Plan& plan) {
  // Lay the partials out so that this launch writes them, and the next reads them, contiguously. A chain reads across.
  const int64_t segments = choice.segments(problem);
  const Strides strides =
      partials_strides(problem, segments, choice.schedule.axis >= problem.kept_rank && !problem.has_chain());
  Problem rest{.shape = problem.shape, .kept_rank = problem.kept_rank, .block = problem.block / choice.segment_size};
  std::fill(rest.shape.begin() + rest.kept_rank, rest.shape.end(), 1);
  rest.shape.back() = segments;

  const int count = length(problem.terms);
  SmallVector<int> renamed(count);
  for (int id = 0; id < count; ++id) {
    const Term term = problem.terms[id];
    if (term.stage == Stage::element) continue;
    if (term.kind == Kind::matmul) {
      const Port partials{plan.temporary({problem.kept_size() * segments}, term.dtype).slot, 0, strides};
      store_result(problem, id, partials);
      const int leaves = rest.add({.kind = Kind::load, .dtype = term.dtype}, partials);
      renamed[id] = rest.add({Kind::reduce, term.dtype, Stage::result, -1, {leaves, -1, -1}, nullptr, term.reduction});
      continue;
    }
    for (int field = 0; term.kind == Kind::reduce && field < term.arity(); ++field) {
      const DType dtype = problem.terms[term.operands[field]].dtype;
      const Port partials{plan.temporary({problem.kept_size() * segments}, dtype).slot, 0, strides};
      store_field(problem, id, field, partials);
      renamed[term.operands[field]] = rest.add({.kind = Kind::load, .dtype = dtype}, partials);
    }
    renamed[id] = rest.copy_term(problem, id, renamed);
  }
  problem.keep_stores([&](int id) { return id >= count || problem.terms[id].stage == Stage::element; });
  return rest;
}

Problem split_off_later_passes(Problem& problem, runtime::Plan& plan) {
  const SmallVector<int> pass = passes_of(problem.terms);
  const int count = length(problem.terms);
  Strides strides = partials_strides(problem, 1, true);
  strides.back() = 0;

  Problem rest{.shape = problem.shape, .kept_rank = problem.kept_rank, .block = problem.block};
  // A result of the first pass is loaded at each stage that uses it.
  std::array renamed{SmallVector<int>(count, -1), SmallVector<int>(count, -1)};
  SmallVector<int> buffers(count, -1);
  for (int id = 0; id < count; ++id) {
    const Term term = problem.terms[id];
    if (pass[id] == 0 && (term.stage == Stage::result || term.kind == Kind::store)) continue;
    const Stage stage = term.kind == Kind::reduce ? Stage::element : term.stage;
    SmallVector<int>& names = renamed[static_cast<int>(stage)];
    for (const int operand : term.inputs()) {
      if (names[operand] >= 0) continue;
      const DType dtype = problem.terms[operand].dtype;
      if (buffers[operand] < 0) {
        buffers[operand] = plan.temporary({problem.kept_size()}, dtype).slot;
        store_result(problem, operand, {buffers[operand], 0, strides});
      }
      names[operand] = rest.add({.kind = Kind::load, .dtype = dtype, .stage = stage}, {buffers[operand], 0, strides});
    }
    renamed[0][id] = renamed[1][id] = rest.copy_term(problem, id, names);
  }
  problem.keep_stores([&](int id) { return id >= count || pass[id] == 0; });
  rest.keep_stores([](int /*id*/) { return true; });
  if (!reduces(rest.terms)) make_map(rest);
  return rest;
}

std::vector<Problem> split_off_carries(Problem& scan, const Choice& choice, runtime::Plan& plan) {
  // Nothing follows the last segment, and all the others are whole.
  const int64_t entries = choice.segments(scan) - 1;
  const Strides strides = partials_strides(scan, entries, choice.schedule.axis >= scan.kept_rank);
  const auto id = static_cast<int>(std::ranges::find(scan.terms, Kind::scan, &Term::kind) - scan.terms.begin());
  Term reduction = scan.terms[id];
  reduction.kind = Kind::reduce;
  reduction.stage = Stage::result;

  // The scanned axis becomes a kept one of `count` steps, and a reduced one of `size` elements.
  const auto in_pieces = [&](int64_t count, int64_t size) {
    Problem pieces{.shape = scan.shape, .kept_rank = scan.rank()};
    pieces.shape.back() = count;
    pieces.shape.push_back(size);
    return pieces;
  };
  const auto stepping = [](Port port, int64_t first, int64_t between, int64_t within) {
    const int64_t stride = port.strides.back();
    port.offset += first * stride;
    port.strides.back() = between * stride;
    port.strides.push_back(within * stride);
    return port;
  };

  Problem partials = in_pieces(entries, choice.segment_size);
  partials.terms = scan.terms;
  partials.terms[id] = reduction;
  partials.scalars = scan.scalars;
  for (const Port& port : scan.ports) partials.ports.push_back(stepping(port, 0, choice.segment_size, 1));
  std::vector<Port> tree;
  for (int field = 0; field < reduction.arity(); ++field) {
    const DType dtype = scan.terms[reduction.operands[field]].dtype;
    tree.push_back({plan.temporary({scan.kept_size() * entries}, dtype).slot, 0, strides});
    store_field(partials, id, field, stepping(tree[field], 0, 1, 0));
  }
  partials.keep_stores([&](int store) { return store >= length(scan.terms); });

  std::vector<Problem> problems{partials};
  for (int64_t half = 1; 2 * half <= entries; half *= 2) {
    Problem& level = problems.emplace_back(in_pieces(entries / (2 * half), 2));
    Term pair = reduction;
    for (int field = 0; field < pair.arity(); ++field) {
      pair.operands[field] = level.add({.kind = Kind::load, .dtype = scan.terms[reduction.operands[field]].dtype},
                                       stepping(tree[field], half - 1, 2 * half, half));
    }
    const int total = level.add(pair);
    for (int field = 0; field < pair.arity(); ++field)
      store_field(level, total, field, stepping(tree[field], 2 * half - 1, 2 * half, 0));
  }
  for (int field = 0; field < reduction.arity(); ++field) {
    scan.add({.kind = Kind::carry, .dtype = scan.terms[reduction.operands[field]].dtype, .stage = Stage::result},
             tree[field]);
  }
  return problems;
}

}  // namespace isobit::fusion
