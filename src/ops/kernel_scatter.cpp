#include "ops/kernel_scatter.h"

#include "graph/evaluate.h"
#include "graph/routines.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/reduction.h"
#include "ops/scatter.h"

namespace isobit::ops {
namespace {

using lang::Id;
using lang::Kind;

/// How many updates of an array every iteration makes, if the host can tell.
std::optional<double> updates_per_iteration(const KernelCall& call, const lang::Phase& phase, int array) {
  const lang::Program& program = call.program;
  double total = 0;
  for (Id id = phase.first; id < phase.last; ++id) {
    if (program[id].is_jump()) return std::nullopt;
    if (program[id].kind != Kind::scatter || program[id].slot != array) continue;
    double trips = 1;
    for (Id region = program[id].region; region != phase.first; region = program[region].region) {
      const lang::Statement& loop = program[region];
      if (loop.kind != Kind::serial || loop.operands.empty() || !program[loop.operands[0]].is_host) return std::nullopt;
      trips *= static_cast<double>(call.host.integer(loop.operands[0]));
    }
    total += trips;
  }
  return total;
}

}  // namespace

UpdateLogs::UpdateLogs(const KernelCall& call, const lang::Phase& phase, int64_t iterations) : call_(call) {
  const Placement placement{int64, Device(call.device)};
  for (Id id = phase.first; id < phase.last; ++id) {
    const int array = call.program[id].slot;
    if (call.program[id].kind != Kind::scatter || logs_.contains(array)) continue;
    const std::optional<double> known = updates_per_iteration(call, phase, array);
    require(known.value_or(0) * static_cast<double>(iterations) <= max_elements,
            "{}: a loop adds into {} past the limit of 2^56 times", call.program.name, call.program.arrays[array].name);
    const auto each = static_cast<int64_t>(known.value_or(0));
    allocate(array, arange(iterations, placement) * each, iterations * each);
    logs_[array].is_counted = !known;
  }
}

void UpdateLogs::allocate(int array, const Array& starts, int64_t capacity) {
  const graph::Runner runner(call_.device, call_.device.target());
  const Shape shape{std::max<int64_t>(capacity, 1)};
  logs_[array] = {.cursors = graph::Runner::packed(starts.impl()),
                  .positions = runner.fresh(shape, lang::position_dtype(call_.arrays[array].view.size())),
                  .addends = runner.fresh(shape, call_.program.arrays[array].dtype),
                  .capacity = capacity};
}

bool UpdateLogs::need_counting() const {
  return std::ranges::any_of(logs_, [](const auto& log) { return log.second.is_counted; });
}

void UpdateLogs::make_room() {
  for (auto& [array, log] : logs_) {
    const Array moved(log.cursors);
    if (!log.is_counted) {
      const int64_t each = log.capacity / moved.size();
      log.cursors = graph::Runner::packed((moved - each).impl());
      continue;
    }
    const Array ends = cumulative_sum(moved);
    allocate(array, ends - moved, graph::read<int64_t>(ends[-1].impl()));
  }
}

const graph::Ref& UpdateLogs::buffer(const lang::Port& port) const {
  const Log& log = logs_.at(port.number);
  if (port.source == lang::Port::Source::cursors) return log.cursors;
  return port.source == lang::Port::Source::positions ? log.positions : log.addends;
}

void UpdateLogs::apply() const {
  for (const auto& [array, log] : logs_) {
    if (log.capacity == 0) continue;
    const graph::Ref& target = call_.arrays[array];
    scatter_now(target, {.target = layout::View::row_major({target.view.size()}),
                         .keys = Array(log.positions),
                         .updates = Array(log.addends),
                         .op = &math::find_op("add")});
  }
}

}  // namespace isobit::ops
