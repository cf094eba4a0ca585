#include "fusion/matmul/matmul.h"

#include <utility>

namespace isobit::fusion {
namespace {

/// A thread has room for one of these numbers of levels, so that few kernels serve every depth.
constexpr int few_levels = 4;
constexpr int most_levels = 9;

const Port& port_of(const Problem& problem, int operand) {
  return problem.ports[operand_of(problem.terms, operand).slot];
}

void swap_operands(Problem& problem) { std::swap(problem.terms[2].operands[0], problem.terms[2].operands[1]); }

/// The last kept axis stays the columns, which keeps the stores contiguous, unless there are few and the rows are more.
void arrange(Problem& problem) {
  constexpr int64_t few_columns = 16;
  const auto moves = [&](int operand, int axis) { return port_of(problem, operand).strides[axis] != 0; };
  const int last = problem.kept_rank - 1;
  if (!moves(1, last)) swap_operands(problem);
  int rows = -1;
  for (int axis = 0; axis < last; ++axis) {
    if ((moves(0, last) || !moves(1, axis)) && (rows < 0 || problem.shape[axis] >= problem.shape[rows])) rows = axis;
  }
  if (rows < 0) {
    problem.shape.insert(problem.shape.begin() + last, 1);
    for (Port& port : problem.ports) port.strides.insert(port.strides.begin() + last, 0);
    ++problem.kept_rank;
    return;
  }
  problem.move_axis(rows, last - 1);
  if (!moves(0, last) && problem.shape[last] <= few_columns && ceil_pow2(problem.shape[last - 1]) > few_columns) {
    problem.move_axis(last, last - 1);
    swap_operands(problem);
  }
}

/// Takes (rows, batch..., groups, columns, k). Where each group has very few columns, the groups become the columns.
void arrange_windows(Problem& problem) {
  constexpr int64_t few_columns = 2;
  const int last = problem.kept_rank - 1;
  if (problem.shape[last] <= few_columns && problem.shape[last - 1] > problem.shape[last])
    problem.move_axis(last, last - 1);
  problem.move_axis(0, last - 1);
  SmallVector<Strides*> strides;
  for (Port& port : problem.ports) strides.push_back(&port.strides);
  problem.kept_rank = layout::merge_axes(problem.shape, strides, 0, last - 1) + 2;
}

LaneAccess access_to_windows(const Windows& windows, const Port& port, bool is_pairwise, int lanes) {
  const auto is_whole = [&](int64_t elements) { return elements % lanes == 0; };
  const bool strides_align = lanes > 1 && is_whole(port.offset) && is_whole(windows.sample_stride) &&
                             std::ranges::all_of(windows.axes, is_whole, &WindowAxis::stride);
  const int columns = length(port.strides) - 2;
  if (is_pairwise && port.strides[columns] != 1) return {};
  if (is_pairwise) return {LaneStep::across, strides_align && is_aligned(port, columns, lanes)};
  return {windows.rows == Windows::Rows::taps ? LaneStep::across : LaneStep::unit,
          strides_align && is_whole(windows.channels) && std::ranges::all_of(port.strides, is_whole)};
}

/// Makes the problem read an operand from a temporary whose lines are aligned. Returns the problem that fills that.
Problem copy_to_aligned(Problem& problem, int operand, runtime::Plan& plan) {
  const Term& load = operand_of(problem.terms, operand);
  Port& port = problem.ports[load.slot];
  const int side = problem.kept_rank - 2 + operand;
  const int inner = port.strides[side] == 1 && problem.shape[side] > 1 ? side : problem.kept_rank;
  Problem copy{.shape = problem.shape, .kept_rank = problem.rank()};
  Strides strides(problem.rank(), 0);
  strides[inner] = 1;
  int64_t size = round_up(problem.shape[inner], mma::Panel::side);
  for (int axis = problem.rank() - 1; axis >= 0; --axis) {
    if (axis == inner) continue;
    if (port.strides[axis] == 0 && axis != side && axis != problem.kept_rank) copy.shape[axis] = 1;
    if (copy.shape[axis] > 1) strides[axis] = std::exchange(size, size * copy.shape[axis]);
  }
  const Port aligned{plan.temporary({size}, load.dtype).slot, 0, strides};
  const int value = copy.add({.kind = Term::Kind::load, .dtype = load.dtype}, std::exchange(port, aligned));
  copy.add({.kind = Term::Kind::store, .dtype = load.dtype, .operands = {value, -1, -1}}, aligned);
  copy.move_axis(inner, copy.rank() - 1);
  return copy;
}

}  // namespace

std::vector<Problem> prepare_matmul(Problem& problem, runtime::Plan& plan) {
  if (problem.grouping.axis != Grouping::Axis::none) return {};
  if (problem.windows != nullptr) {
    arrange_windows(problem);
    return {};
  }
  arrange(problem);
  const MatmulShape shape(problem);
  // The copy is cheap beside a matmul that uses each element this often, and bulk copies can then feed it.
  constexpr int64_t many_uses = 256;
  std::vector<Problem> copies;
  if (!plan.target.has_bulk_copies || shape.order.unit == nullptr || shape.is_pairwise ||
      mma::matching(plan.target.instructions, shape.order.unit, shape.order.dtype).empty())
    return copies;
  for (const int operand : {0, 1}) {
    if (!can_copy_in_bulk(shape, operand) && (operand == 0 ? shape.columns : shape.row_class()) >= many_uses)
      copies.push_back(copy_to_aligned(problem, operand, plan));
  }
  return copies;
}

Choice choose_matmul(const Problem& problem, const Target& target) {
  const MatmulShape shape(problem);
  if (problem.windows != nullptr && shape.is_pairwise) return choose_depthwise_matmul(shape, target);
  return target.is_gpu() ? choose_gpu_matmul(shape, target) : choose_cpu_matmul(shape, target);
}

MatmulShape::MatmulShape(const Problem& of)
    : problem(of),
      rows(of.shape[of.kept_rank - 2]),
      columns(of.shape[of.kept_rank - 1]),
      depth(of.shape.back()),
      dtype(matmul_of(of.terms).dtype),
      order(order_of(of.terms)),
      is_pairwise(port_of(of, 0).strides[of.kept_rank - 1] != 0) {
  batches = of.kept_size() / (rows * columns);
  if (of.grouping.axis != Grouping::Axis::rows) return;
  batches = std::min(of.grouping.count, rows);
  rows = ceil_div(rows, batches);
}

const Port& MatmulShape::port(int operand) const { return port_of(problem, operand); }
DType MatmulShape::stored_dtype(int operand) const { return operand_of(problem.terms, operand).dtype; }

LaneAccess MatmulShape::access(int operand, int lanes) const {
  const Port& port = port_of(problem, operand);
  if (operand == 0 && problem.windows != nullptr) return access_to_windows(*problem.windows, port, is_pairwise, lanes);
  const int side = problem.kept_rank - (operand == 1 || is_pairwise ? 1 : 2);
  const bool is_along = port.strides.back() == 1;
  const int axis = is_along ? problem.kept_rank : side;
  if (port.strides[axis] != 1) return {};
  // A group may start anywhere.
  const bool is_cut = is_along ? problem.grouping.axis == Grouping::Axis::depth
                               : operand == 0 && problem.grouping.axis == Grouping::Axis::rows;
  return {is_along ? LaneStep::unit : LaneStep::across,
          lanes > 1 && !is_cut && is_aligned(port, axis, lanes) && problem.shape[axis] % lanes == 0};
}

int64_t MatmulShape::longest_segment() const {
  const int64_t whole = std::max<int64_t>(ceil_pow2(depth), block::matmul_run);
  if (problem.longest_chain > 0) return std::min(whole, problem.longest_chain);
  return order.has_runs() ? std::min<int64_t>(whole, block::matmul_run << most_levels) : whole;
}

int64_t MatmulShape::shortest_segment() const {
  return order.unit != nullptr || problem.grouping.axis == Grouping::Axis::depth ? longest_segment()
                                                                                 : block::matmul_run;
}

int64_t MatmulShape::segment_for(int64_t pieces, int64_t wanted) const {
  int64_t segment = longest_segment();
  while (segment > shortest_segment() && pieces * ceil_div(depth, segment) < wanted) segment /= 2;
  return segment;
}

TileGrid MatmulShape::cut(Choice& choice, Cut how) const {
  Schedule& schedule = choice.schedule;
  schedule.axis = problem.kept_rank - 1;
  schedule.ragged = columns % schedule.result_lanes != 0;
  schedule.access.resize(problem.ports.size());
  for (const int operand : {0, 1})
    schedule.access[operand_of(problem.terms, operand).slot] = access(operand, schedule.lanes);
  choice.segment_size = how.segment;
  const Grouping& grouping = problem.grouping;
  const int64_t height = how.rows * how.cluster[0];
  const int64_t down = grouping.axis == Grouping::Axis::rows ? problem.shape[1] / height + grouping.count + 1
                                                             : batches * ceil_div(rows, height);
  choice.groups = down * ceil_div(columns, how.columns * how.cluster[1]) * ceil_div(depth, how.segment);
  const int levels = how.segment / how.slices <= block::matmul_run << few_levels ? few_levels : most_levels;
  TileGrid grid{.segment_size = choice.launch.pass(how.slices > 1 ? how.segment : std::min(how.segment, depth)),
                .tile_rows = choice.launch.pass(how.rows),
                .tile_columns = choice.launch.pass(how.columns),
                .band = how.band,
                .slices = how.slices,
                .cluster = how.cluster,
                .levels = order.has_runs() ? levels : 0,
                .is_pairwise = is_pairwise,
                .grouped = grouping.axis};
  if (problem.windows != nullptr) grid.windows = pass_windows(choice.launch, *problem.windows);
  if (grouping.axis == Grouping::Axis::none) return grid;
  grid.offsets = choice.launch.use(grouping.buffer, int64, false, grouping.count);
  grid.group_count = choice.launch.pass(grouping.count);
  return grid;
}

}  // namespace isobit::fusion
