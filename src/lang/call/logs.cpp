#include "lang/call/logs.h"

#include "graph/evaluate.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/reduction.h"
#include "lang/analyze/estimate.h"

namespace isobit::lang {
namespace {

/// Reduces the changes to an array of one element to a single change, unless their order affects the result.
Array merged(const Array& values, const math::ElementwiseOp* op) {
  if (op == nullptr) return values[{Slice{.start = -1}}];
  const math::Reduction& reduction = *math::find_reduction(op->name);
  if (reduction.rounds && is_inexact(values.dtype())) return values;
  const Array total = reduction.rounds ? sum(values) : &reduction == &math::max_reduction ? max(values) : min(values);
  return reshape(astype(total, values.dtype()), {1, 1});
}

}  // namespace

Logs::Logs(KernelCall& call, const CallScope& scope, const Phase& phase, std::span<const int> arrays,
           int64_t iterations)
    : call_(call) {
  const Program& program = scope.program;
  const std::vector<LogForm> forms = log_forms(scope, phase, arrays);
  for (const int array : arrays) {
    const std::optional<double> known = changes_per_iteration(scope, phase, array);
    require(known.value_or(0) * static_cast<double>(iterations) <= max_elements,
            "{}: a loop adds into {} past the limit of 2^56 times", program.name, program.arrays[array].name);
    const Statement& change =
        *std::find_if(program.code.begin() + phase.first, program.code.end(),
                      [&](const Statement& statement) { return statement.changes_array() && statement.slot == array; });
    const LogForm& form = forms[array];
    logs_[array] = {.op = change.op,
                    .form = form,
                    .each = static_cast<int64_t>(known.value_or(0)) / form.width,
                    .cursors = call.blank({iterations}, int64)};
    allocate(array, iterations * entries(array));
  }
}

void Logs::allocate(int array, int64_t capacity) {
  Log& log = logs_.at(array);
  log.positions = call_.blank({capacity}, log.form.key_dtype);
  log.values = call_.blank({capacity, log.form.width}, call_.arrays[array].node->dtype);
  log.capacity = capacity;
}

void Logs::make_room() {
  for (auto& [array, log] : logs_) {
    if (!log.form.is_counted) continue;
    const Array counts(log.cursors);
    const Array ends = cumulative_sum(counts);
    log.cursors = graph::packed((ends - counts).impl());
    allocate(array, graph::read<int64_t>(ends[-1].impl()));
  }
}

graph::Ref& Logs::storage_for(const LaunchBuffer& buffer) {
  Log& log = logs_.at(buffer.number);
  if (buffer.kind == BufferKind::cursors) return log.cursors;
  return buffer.kind == BufferKind::positions ? log.positions : log.values;
}

std::map<int, ops::Runs> Logs::sort_shared_keys() const {
  std::map<int, ops::Runs> sorted;
  for (const auto& [array, log] : logs_) {
    const int owner = log.form.keys_from;
    const int64_t rows = call_.arrays[array].view.size() / log.form.width;
    // A CPU applies narrow rows one by one, and the changes to a lone element are merged first.
    if (owner >= 0 && !sorted.contains(owner) && log.capacity > 0 && rows > 1 && call_.device.target().is_gpu())
      sorted.emplace(owner, ops::find_runs(Array(logs_.at(owner).positions), rows));
  }
  return sorted;
}

void Logs::apply(Journal& journal) const {
  const std::map<int, ops::Runs> sorted = sort_shared_keys();
  for (const auto& [array, log] : logs_) {
    if (log.capacity == 0) continue;
    graph::Ref& target = call_.arrays[array];
    if (is_blank(target)) target = graph::constant(target.view.shape, target.node->dtype, {}, call_.device);
    const int width = log.form.width;
    if (target.view.size() == 0) continue;
    const Array values =
        target.view.size() == 1 && !log.form.has_gaps ? merged(Array(log.values), log.op) : Array(log.values);
    const int owner = log.form.keys_from >= 0 ? log.form.keys_from : array;
    const Array keys = Array(logs_.at(owner).positions)[{Slice{.stop = values.shape()[0]}}];
    if (journal.covers(array)) {
      const Array rows = reshape(minimum(keys, target.view.size() / width - 1), {-1, 1});
      journal.save(array, ops::flat(rows * width + arange(width, {keys.dtype(), keys.device()})));
    }
    const ops::Updates updates{.target = layout::View::row_major({target.view.size() / width, width}),
                               .keys = keys,
                               .updates = values,
                               .op = log.op,
                               .runs = sorted.contains(owner) ? &sorted.at(owner) : nullptr};
    if (call_.is_lazy) {
      target = ops::scatter(Array(target), updates).impl();
    } else {
      ops::scatter_in_place(Array(target), updates);
    }
  }
}

}  // namespace isobit::lang
