#include "ops/linalg/triangular/exchanges.h"

#include "ops/linalg/triangular/plans.h"

namespace isobit::ops::triangular {
namespace {

Value partner_of(const Exchanges& exchanges, Value row) {
  const Value named = convert(exchanges.pivots.load(0, row).real, row.dtype());
  return select(bits(named) < bits(exchanges.height), named, row);
}

void for_each_exchange(const Exchanges& exchanges, bool backward, const std::function<void(Value, Value)>& visit) {
  exchanges.first.builder().for_range(exchanges.first, exchanges.end, 1, [&](Value step) {
    const Value row = backward ? exchanges.first + exchanges.end - 1 - step : step;
    visit(row, partner_of(exchanges, row));
  });
}

/// In turn, each exchange would wait for memory. So each row that can change is traced back to the one whose elements
/// it gets, and all move at once. A row that is named twice is stored twice, with the same elements.
void exchange_at_once(KernelBuilder& builder, const Exchanges& exchanges, const Matrix& x, Value left, Value right,
                      int width) {
  const Matrix moves = Matrix::scratch(builder, int32, 2, 2 * exchanges.most);
  const Value count = exchanges.end - exchanges.first;
  share_range(builder, 0, 2 * count, [&](Value move) {
    const Value row = exchanges.first + (move >> 1);
    const Value to = select((move & 1) == 0, row, partner_of(exchanges, row));
    const ir::Variable from(to);
    for_each_exchange(exchanges, !exchanges.is_reversed, [&](Value one, Value other) {
      from.set(select(from.get() == one, other, select(from.get() == other, one, from.get())));
    });
    moves.store(0, move, {from.get()});
    moves.store(1, move, {to});
  });
  builder.barrier();
  std::vector<std::pair<ir::Address, Number>> held;
  for (int first = 0; first < 2 * exchanges.most * width; first += builder.threads()) {
    const auto [move, along] = block::divide(builder.thread() + first, width);
    const Value column = left + convert(along, left.dtype());
    const Value exists = (move < 2 * count) & (column < right);
    held.emplace_back(x.at(moves.load(1, move, exists).real, column, exists),
                      x.load(moves.load(0, move, exists).real, column, exists));
  }
  builder.barrier();
  for (const auto& [to, element] : held) x.store(to, element);
  builder.barrier();
}

/// Each group takes a strip of columns.
struct ExchangeRows {
  Stack x;
  Stack pivots;
  Argument first;
  Argument end;
  Argument height;
  Argument columns;
  Argument strips;
  int strip;
  int width;
  int most;
  bool is_reversed;

  void build(KernelBuilder& builder) const {
    start_early_if_possible(builder);
    const DType counter = counter_dtype(builder);
    const auto [number, own] = block::divide(builder.group(), builder.argument(strips));
    const Exchanges exchanges{Matrix::in_stack(builder, pivots, number),
                              builder.argument(first, counter),
                              builder.argument(end, counter),
                              builder.argument(height, counter),
                              most,
                              is_reversed};
    const Value left = own * strip;
    exchanges.apply(builder, Matrix::in_stack(builder, x, number), left, min(left + strip, builder.argument(columns)),
                    width);
  }
};

}  // namespace

void Exchanges::apply(KernelBuilder& builder, const Matrix& x, Value left, Value right, int width) const {
  if (builder.is_gpu()) return exchange_at_once(builder, *this, x, left, right, width);
  for_each_exchange(*this, is_reversed, [&](Value one, Value other) {
    builder.for_range(left, right, width, [&](Value column) {
      const std::array places{x.at(one, column, right - column), x.at(other, column, right - column)};
      const std::array elements{x.load(places[0], width), x.load(places[1], width)};
      x.store(places[0], elements[1]);
      x.store(places[1], elements[0]);
    });
  });
}

void plan_exchanges(Plan& plan, const Tensor& x, const Tensor& pivots, Span rows, bool is_reversed) {
  constexpr int gpu_strip = 8;
  constexpr int cpu_strip = 128;
  const Target& target = plan.target;
  const int64_t columns = x.view.shape[2];
  const int strip = target.is_gpu() ? gpu_strip : cpu_strip;
  const int width = target.is_gpu() ? strip : columns == 1 ? 1 : cpu_lanes(x.dtype, strip, target);
  const int most = target.is_gpu() && x.view.shape[1] <= 16 ? 16 : block_side;
  const int64_t blocks = ceil_div(rows.size(), block_side);
  for (int64_t step = 0; step < blocks; ++step) {
    const int64_t first = rows.first + (is_reversed ? blocks - 1 - step : step) * block_side;
    const int64_t end = std::min(first + block_side, rows.end);
    LaunchBuilder launch(plan, "exchange_rows", x.view.shape[0] * ceil_div(columns, strip),
                         2 * x.view.shape[0] * (end - first) * columns);
    launch.group_size = std::min(launch.group_size, 2 * most);
    launch.finish(ExchangeRows{.x = write_stack(launch, x),
                               .pivots = read_stack(launch, pivots),
                               .first = launch.pass(first),
                               .end = launch.pass(end),
                               .height = launch.pass(x.view.shape[1]),
                               .columns = launch.pass(columns),
                               .strips = launch.pass(ceil_div(columns, strip)),
                               .strip = strip,
                               .width = width,
                               .most = most,
                               .is_reversed = is_reversed});
  }
}

}  // namespace isobit::ops::triangular
