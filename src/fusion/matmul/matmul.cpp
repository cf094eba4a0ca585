#include "fusion/matmul/matmul.h"

#include <utility>

namespace isobit::fusion {
namespace {

/// A thread has room for one of these numbers of levels, so that few kernels serve every depth.
constexpr int few_levels = 4;
constexpr int most_levels = 9;
/// The rows of tiles in a band; see Cut.
constexpr int band = 8;

const Term& matmul_of(const Terms& terms) { return terms[2]; }
const Term& operand_of(const Terms& terms, int number) { return terms[matmul_of(terms).operands[number]]; }
const Port& port_of(const Problem& problem, int operand) {
  return problem.ports[operand_of(problem.terms, operand).slot];
}

block::MatmulOrder order_of(const Terms& terms) {
  const mma::Order* unit = matmul_of(terms).order;
  return {unit != nullptr ? terms[0].dtype : matmul_of(terms).dtype, unit};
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

}  // namespace

Choice choose_matmul(Problem& problem, const Target& target) {
  arrange(problem);
  const MatmulShape shape(problem);
  return !target.is_gpu() ? choose_cpu_matmul(shape, target) : choose_gpu_matmul(shape, target);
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
}

LaneAccess MatmulShape::access(int operand, int lanes) const {
  const Port& port = port_of(problem, operand);
  const int side = problem.kept_rank - (operand == 1 || is_pairwise ? 1 : 2);
  const bool is_along = port.strides.back() == 1;
  const int axis = is_along ? problem.kept_rank : side;
  if (port.strides[axis] != 1) return {};
  return {is_along ? LaneStep::unit : LaneStep::across,
          lanes > 1 && is_aligned(port, axis, lanes) && problem.shape[axis] % lanes == 0};
}

int64_t MatmulShape::longest_segment() const {
  const int64_t whole = std::max<int64_t>(ceil_pow2(depth), block::matmul_run);
  return order.has_runs() ? std::min<int64_t>(whole, block::matmul_run << most_levels) : whole;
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
  choice.groups = batches * ceil_div(rows, how.rows) * ceil_div(columns, how.columns) * ceil_div(depth, how.segment);
  const int levels = how.segment / how.slices <= block::matmul_run << few_levels ? few_levels : most_levels;
  return {.segment_size = choice.launch.pass(how.slices > 1 ? how.segment : std::min(how.segment, depth)),
          .tile_rows = choice.launch.pass(how.rows),
          .tile_columns = choice.launch.pass(how.columns),
          .in_bands = how.in_bands,
          .slices = how.slices,
          .levels = order.has_runs() ? levels : 0,
          .is_pairwise = is_pairwise};
}

MatmulTile::MatmulTile(Body& body, const TileGrid& of_grid, Value number)
    : builder(body.builder()),
      grid(of_grid),
      dtype(matmul_of(body.terms()).dtype),
      order(order_of(body.terms())),
      body_(body) {
  const int row_axis = body.schedule().kept_rank - 2;
  const Value segment_size = body.index(grid.segment_size);
  const Value tile_rows = body.index(grid.tile_rows);
  const Value tile_columns = body.index(grid.tile_columns);
  const Value down = divide_up(body.size(row_axis), tile_rows);
  const Value across = divide_up(body.size(row_axis + 1), tile_columns);

  const auto [matrix, tile] = divide(number, down * across);
  const auto [batch, segment] = divide(matrix, divide_up(body.size(row_axis + 2), segment_size));
  const int band_rows = grid.in_bands ? band : 1;
  const auto [band_number, in_band] = divide(tile, across * min(down, band_rows));
  const auto [column, row] = divide(in_band, min(down - band_number * band_rows, band_rows));
  if (row_axis > 0) at_ = body.unravel({}, batch, row_axis);
  at_.insert(at_.end(), {(band_number * band_rows + row) * tile_rows, column * tile_columns, segment * segment_size});
  segment_ = segment;

  rows = min(body.size(row_axis) - at_[row_axis], tile_rows);
  columns = min(body.size(row_axis + 1) - at_[row_axis + 1], tile_columns);
  const Value thread = builder.thread_id(number.dtype());
  std::tie(slice, member) =
      grid.slices > 1 ? divide(thread, body.schedule().group_size / grid.slices) : std::pair(index(0), thread);
  const Value piece = divide(segment_size, grid.slices).first;
  longest = min(body.size(row_axis + 2) - at_.back(), piece);
  at_.back() = at_.back() + slice * piece;
  depth = grid.slices > 1 ? min(body.size(row_axis + 2) - at_.back(), piece) : longest;
  left = operand(0, grid.is_pairwise);
  right = operand(1, true);
}

MatmulOperand MatmulTile::operand(int number, bool has_columns) const {
  const Term& term = operand_of(body_.terms(), number);
  const Body::PortValues& port = body_.port(term);
  const LaneAccess access = body_.schedule().access[term.slot];
  const int side = body_.schedule().kept_rank - (has_columns ? 1 : 2);
  Value origin = port.offset;
  for (int axis = 0; axis < length(at_); ++axis) origin = origin + at_[axis] * port.strides[axis];
  return {port.memory,
          access,
          origin,
          access.step == LaneStep::across ? index(1) : port.strides[side],
          access.step == LaneStep::unit ? index(1) : port.strides.back(),
          body_.size(side) - at_[side]};
}

block::Loader MatmulTile::loader(const MatmulOperand& operand, int lanes, const block::SharedLayout& layout) const {
  const auto locate = [this, &operand, lanes](Value i, Value k, Value first) -> ir::Address {
    const bool is_whole = operand.access.aligned || lanes == 1;
    if (is_whole || !operand.is_across()) i = operand.clamped(i, operand.is_across() ? lanes : 1);
    const Value from = operand.index(i, k) + first * operand.depth_stride;
    const Value remaining = depth - first;
    if (is_whole) return {.memory = operand.memory, .index = from, .guard = k < remaining, .hints = {.aligned = true}};
    return {operand.memory, from, operand.access.step == LaneStep::strided ? operand.depth_stride : Value(),
            operand.is_across() ? select(k < remaining, operand.extent - i, 0) : remaining - k};
  };
  return {.layout = layout, .lanes = lanes, .is_across = operand.is_across(), .locate = locate};
}

void MatmulTile::epilogue(Value accumulators, Value row, Value column) const {
  std::vector<Value> at(at_.begin(), at_.end() - 1);
  at[at.size() - 2] = at[at.size() - 2] + row;
  at.back() = at.back() + column;
  body_.finish({accumulators}, {std::move(at), body_.guard(row < rows, columns - column)}, segment_);
}

}  // namespace isobit::fusion
