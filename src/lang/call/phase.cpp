#include "lang/call/phase.h"

#include "graph/evaluate.h"
#include "lang/analyze/estimate.h"
#include "runtime/options.h"

namespace isobit::ops {

using graph::Ref;
using lang::Id;
using lang::Port;
using lang::Word;
using Pass = lang::Role::Pass;

Step::Step(KernelCall& call, Journal& journal, const Scope& scope, const lang::Phase& phase, Shape counts,
           Schedule schedule)
    : call_(call),
      journal_(journal),
      scope_(scope),
      phase_(phase),
      counts_(std::move(counts)),
      schedule_(std::move(schedule)) {
  if (layout::element_count(counts_) == 0) return;
  for (lang::Role& role : schedule_.roles(scope.call, phase)) {
    for (Id id = phase.first; role.pass == Pass::run && id < phase.last; ++id) {
      const int array = scope.program()[id].slot;
      if (scope.program()[id].changes_array() && journal.covers(array) && !role.logs(array) && !role.journals(array))
        role.journaled.push_back(array);
    }
    const Launch& launch = launches_.emplace_back(prepare(role));
    for (const Port& port : launch.lowered->ports) {
      if (find(port.source, port.number) == nullptr) allocate(launch, port);
    }
  }
}

Step::Launch Step::prepare(const lang::Role& role) const {
  runtime::Device& device = call_.device;
  // A compiled kernel may allow smaller groups than its device does, and then the plan is made again.
  for (Target target = device.target();;) {
    const lang::Plan chosen = lang::plan(scope_.call, phase_, counts_, target, role);
    require<DeviceError>(chosen.variant.group_size <= target.max_group_size,
                         "{}: has {} threads a program, and {} allows it {}; use fewer warps", call_.program.name,
                         chosen.variant.group_size, device.name(), target.max_group_size);
    const auto& entry = scope_.recording.lower(phase_, chosen.variant);
    runtime::Runnable kernel = device.prepare(entry.key, [&] { return entry.lowered.kernel; }, work());
    if (kernel.max_group_size() >= kernel.group_size())
      return {role.pass, &entry.lowered, std::move(kernel), chosen.groups, chosen.chunk, role.is_serial};
    target.max_group_size = static_cast<int>(floor_pow2(kernel.max_group_size()));
  }
}

/// Roughly, in instructions. Nobody knows how long a serial loop is, so it counts as long.
double Step::work() const {
  double each = 0;
  for (Id id = phase_.first; id < phase_.last; ++id) {
    const lang::Statement& statement = scope_.program()[id];
    const bool is_unknown = statement.kind == lang::Kind::serial || (statement.is_loop() && counts_.empty());
    each += is_unknown ? 1e9 : 4.0 * static_cast<double>(layout::element_count(statement.shape()));
  }
  return each * static_cast<double>(layout::element_count(counts_));
}

/// A guess. A store takes an entry for each of its lanes, also for those that are off.
double Step::entries_needed(const Launch& launch, int array) const {
  constexpr double spare = 64;
  const lang::Program& program = scope_.program();
  const bool is_gpu = call_.device.target().family == Target::Family::gpu;
  const lang::Estimate estimate(scope_.call);
  double each = 0;
  for (Id id = phase_.first; id < phase_.last; ++id) {
    const lang::Statement& store = program[id];
    if (!store.changes_array() || store.slot != array) continue;
    const int64_t elements = !store.is_tile() ? 1
                             : is_gpu         ? 2 * store.placement.register_count()
                                              : layout::element_count(store.shape());
    each += estimate.times(id, phase_.first + (counts_.empty() ? 0 : 1)) * static_cast<double>(elements);
  }
  const int threads = launch.kernel.group_size();
  const int64_t iterations = layout::element_count(counts_);
  if (launch.is_serial) return std::max(each * static_cast<double>(iterations), 1.0) * threads + spare;
  const int64_t own =
      is_gpu || launch.chunk == 1 ? ceil_div(launch.chunk, threads) : 2 * std::min(launch.chunk, iterations) + 16;
  return std::max(each, 1.0) * static_cast<double>(own * threads * launch.groups);
}

void Step::allocate(const Launch& launch, const Port& port) {
  const auto keep = [&](Port::Source source, Ref buffer) {
    buffers_.emplace_back(Port{source, port.number}, std::move(buffer));
  };
  switch (port.source) {
    case Port::Source::array:
      if (const graph::Node& node = *call_.arrays[port.number].node; node.buffer == nullptr)
        keep(port.source, call_.fresh({}, node.dtype));
      return;
    case Port::Source::cell:
      if (!port.is_written) return;
      return keep(port.source, call_.cells[port.number] = call_.fresh({}, scope_.program()[port.number].dtype));
    case Port::Source::leaves: {
      // If the serial launch runs in the parallel one's place, it stores the first leaf alone.
      const lang::Statement& total = scope_.program()[port.number];
      return keep(port.source, schedule_.order == Schedule::Order::checked
                                   ? call_.filled(launch.groups, total.dtype, identity_bits(total))
                                   : call_.fresh({launch.groups}, total.dtype));
    }
    case Port::Source::status:
    case Port::Source::gate: return keep(port.source, call_.filled(1, uint64));
    case Port::Source::marks:
      return keep(port.source, call_.filled(scope_.call.views[port.number].size(), launch.lowered->mark_dtype));
    case Port::Source::saved_positions:
    case Port::Source::saved_values: {
      const Journal::Page page = journal_.add_page(port.number, entries_needed(launch, port.number));
      keep(Port::Source::saved_positions, page.positions);
      return keep(Port::Source::saved_values, page.values);
    }
    default: return;
  }
}

const Ref* Step::find(Port::Source source, int number) const {
  const auto found = std::ranges::find_if(
      buffers_, [&](const auto& each) { return each.first.source == source && each.first.number == number; });
  return found != buffers_.end() ? &found->second : nullptr;
}

void Step::run() {
  if (!launches_.empty()) {
    Logs logs(call_, scope_, phase_, schedule_.logged, layout::element_count(counts_));
    for (int i = 0; i < length(launches_); ++i) {
      start(launches_[i], logs);
      if (launches_[i].pass == Pass::count && launches_[i + 1].pass == Pass::run) logs.make_room();
    }
    logs.apply(journal_);
  }
  for (const Id id : phase_.cells) {
    if (scope_.program()[id].kind != lang::Kind::total) continue;
    const Ref* leaves = find(Port::Source::leaves, id);
    call_.set_total(id, leaves != nullptr ? *leaves : Ref());
  }
}

uint64_t Step::word_for(const Launch& launch, const Word& word, const Logs& logs) const {
  const std::vector<layout::View>& views = scope_.call.views;
  switch (word.source) {
    case Word::Source::host: return scope_.call.host.get(word.number)[word.axis];
    case Word::Source::size: return views[word.number].shape[word.axis];
    case Word::Source::stride: return views[word.number].strides[word.axis];
    case Word::Source::offset: return views[word.number].offset;
    case Word::Source::count: return counts_[word.axis];
    case Word::Source::chunk: return launch.chunk;
    case Word::Source::capacity: return logs.capacity(word.number);
    case Word::Source::threads: return launch.groups * launch.kernel.group_size();
    case Word::Source::room: return find(Port::Source::saved_positions, word.number)->view.size();
    default: return launch.kernel.module != nullptr ? 1 << 24 : 1 << 12;
  }
}

Ref Step::buffer_for(const Launch& launch, const Port& port, const Logs& logs) const {
  if (const Ref* own = find(port.source, port.number)) return *own;
  if (port.source == Port::Source::cell) return call_.cell(port.number);
  if (port.source != Port::Source::array) return logs.buffer(port);
  const Ref& array = call_.arrays[port.number];
  if (launch.pass == Pass::run || !port.is_written) return array;
  // The whole buffer, so that the array keeps its offset.
  const graph::Node& node = *array.node;
  const int64_t size = node.buffer->bytes() / itemsize(node.dtype);
  return graph::row_major_copy(
      graph::stored(node.buffer, 0, size, node.dtype, layout::View::row_major({size}), call_.device));
}

void Step::start(const Launch& launch, const Logs& logs) const {
  SmallVector<uint64_t> words;
  for (const Word& word : launch.lowered->words) words.push_back(word_for(launch, word, logs));
  std::vector<Ref> held;
  held.reserve(launch.lowered->ports.size());
  SmallVector<runtime::BufferUse> uses;
  const Ref* status = nullptr;
  for (const Port& port : launch.lowered->ports) {
    const Ref& buffer = held.emplace_back(buffer_for(launch, port, logs));
    if (buffer.node->buffer == nullptr) evaluate(buffer);
    if (port.source == Port::Source::status) status = &buffer;
    uses.push_back({buffer.node->buffer.get(), port.is_written, buffer.view.size() * itemsize(buffer.node->dtype)});
  }
  launch.kernel.launch(*runtime::current_stream(call_.device), launch.groups, uses, words);
  if (const uint64_t code = status != nullptr ? graph::read<uint64_t>(*status) : 0; code != 0) raise(lang::Fault(code));
}

void Step::raise(const lang::Fault& fault) const {
  call_.checks.require_passed();
  const lang::Program& program = scope_.program();
  const lang::Statement& statement = program[fault.statement];
  if (statement.kind != lang::Kind::check) throw Journal::Full(true);
  fail<IndexError>("{}: index {}{} is out of range for axis {} of {}, which has size {}; no array has changed{}",
                   program.name, fault.index, std::abs(fault.index) == lang::Fault::furthest ? " or beyond" : "",
                   statement.axis, program.arrays[statement.slot].name,
                   scope_.call.views[statement.slot].shape[statement.axis],
                   statement.location > 0 ? "\n  at " + program.locations[statement.location] : "");
}

}  // namespace isobit::ops
