#include "lang/call/phase.h"

#include <list>

#include "base/check.h"
#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "lang/analyze/estimate.h"
#include "lang/call/logs.h"

namespace isobit::ops {
namespace {

using graph::Ref;
using lang::Id;
using lang::Port;
using lang::Word;
using Pass = lang::Role::Pass;

/// The Op of one launch of a user's kernel. Its launch is made when the kernel is called, so that the errors come then.
struct PhaseOp {
  /// The scope refers to it.
  std::shared_ptr<const Recording> recording;
  Scope scope;
  const lang::Phase& phase;
  Shape counts;
  lang::Role role;
  /// What the launch was made for.
  Target target{};
  const lang::Lowered* lowered = nullptr;
  int64_t chunk = 0;
  /// Its slots count the operands, and then the results.
  runtime::Launch launch{};
  /// Where it takes each operand to start in its buffer.
  SmallVector<int64_t> offsets{};

  /// Roughly, in instructions. Nobody knows how long a serial loop is, so it counts as long.
  double work() const {
    double each = 0;
    for (const lang::Statement& statement : statements_of(scope.program(), phase)) {
      const bool is_unknown = statement.kind == lang::Kind::serial || (statement.is_loop() && counts.empty());
      each += is_unknown ? 1e9 : 4.0 * static_cast<double>(layout::element_count(statement.shape()));
    }
    return each * static_cast<double>(layout::element_count(counts));
  }

  /// Chooses the kernel and the groups. The launch has no buffers or arguments yet.
  void lower(const Target& on, std::string_view device) {
    const lang::Plan chosen = lang::plan(scope.call, phase, counts, on, role);
    require<DeviceError>(chosen.variant.group_size <= on.max_group_size,
                         "{}: has {} threads a program, and {} allows it {}; use fewer warps", scope.program().name,
                         chosen.variant.group_size, device, on.max_group_size);
    const Recording::Entry& entry = recording->lower(phase, chosen.variant);
    target = on;
    lowered = &entry.lowered;
    chunk = chosen.chunk;
    launch = {.key = entry.key,
              .build = [&entry](const runtime::Launch& /*launch*/) { return entry.lowered.kernel; },
              .groups = chosen.groups,
              .group_size = chosen.variant.group_size,
              .work = work(),
              .strategy = role.pass != Pass::run             ? "rehearsal"
                          : role.is_serial || counts.empty() ? "serial"
                                                             : "parallel"};
  }

  void plan(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const {
    if (plan.target.family != target.family || plan.target.language != target.language ||
        plan.target.max_group_size < launch.group_size) {
      // Only `explain` asks for another target, and it wants just the kernel.
      PhaseOp other = *this;
      other.lower(plan.target, "that target");
      return plan.launches.push_back(other.launch);
    }
    runtime::Launch placed = launch;
    for (runtime::BufferUse& use : placed.buffers) {
      if (use.slot >= length(operands)) {
        use.slot = results[use.slot - length(operands)].slot;
      } else if (operands[use.slot].view.offset != offsets[use.slot]) {
        // It was pending, and has taken over the middle of a buffer.
        use.slot = fusion::packed(plan, operands[use.slot]).slot;
      }
    }
    plan.launches.push_back(std::move(placed));
  }
};

class PhaseRun {
 public:
  PhaseRun(KernelCall& call, Journal& journal, const Scope& scope, const lang::Phase& phase, const Shape& counts,
           const Schedule& schedule)
      : call_(call),
        journal_(journal),
        scope_(scope),
        phase_(phase),
        counts_(counts),
        schedule_(schedule),
        logs_(call, scope, phase, schedule.logged, layout::element_count(counts)) {}

  void run() {
    Pass last_pass = Pass::run;
    for (lang::Role& role : schedule_.roles(scope_.call, phase_)) {
      if (std::exchange(last_pass, role.pass) == Pass::count && role.pass == Pass::run) logs_.make_room();
      for (const lang::Statement& statement : statements_of(scope_.program(), phase_)) {
        const int array = statement.slot;
        if (role.pass == Pass::run && statement.changes_array() && journal_.covers(array) && !role.logs(array) &&
            !role.journals(array))
          role.journaled.push_back(array);
      }
      launch(lowered_for(std::move(role)));
    }
    logs_.apply(journal_);
  }

  /// Null unless a launch has used it.
  Ref* find(Port::Source source, int number) {
    const auto found = std::ranges::find_if(
        buffers_, [&](const auto& each) { return each.first.source == source && each.first.number == number; });
    return found != buffers_.end() ? &found->second : nullptr;
  }

 private:
  PhaseOp lowered_for(lang::Role role) const {
    PhaseOp op{scope_.recording.shared_from_this(), scope_, phase_, counts_, std::move(role)};
    std::ranges::transform(call_.arrays, op.scope.call.views.begin(), graph::in_buffer);
    if (call_.device.is_host()) {
      op.lower(call_.device.target(), call_.device.name());
      return op;
    }
    // The sizes of some buffers follow from that of the groups, which only the compiled kernel settles.
    const auto add_launch = [&](runtime::Plan& plan) {
      op.lower(plan.target, call_.device.name());
      plan.launches.push_back(op.launch);
    };
    const runtime::Executor compiled(call_.device, runtime::planner(0, add_launch));
    return op;
  }

  /// A guess. A store takes an entry for each of its lanes, also for those that are off.
  double entries_needed(const PhaseOp& op, int array) const {
    constexpr double spare = 64;
    const lang::Program& program = scope_.program();
    const bool is_gpu = op.target.family == Target::Family::gpu;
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
    const int threads = op.launch.group_size;
    const int64_t iterations = layout::element_count(counts_);
    if (op.role.is_serial) return std::max(each * static_cast<double>(iterations), 1.0) * threads + spare;
    const int64_t own = is_gpu || op.chunk == 1 ? ceil_div(op.chunk, threads) : 2 * std::min(op.chunk, iterations) + 16;
    return std::max(each, 1.0) * static_cast<double>(own * threads * op.launch.groups);
  }

  /// Where the call keeps what a port names. The first launch that needs a buffer of the phase's own makes it.
  Ref& storage_for(const PhaseOp& op, const Port& port) {
    if (Ref* own = find(port.source, port.number)) return *own;
    const auto keep = [&](Port::Source source, Ref buffer) -> Ref& {
      return buffers_.emplace_back(Port{source, port.number}, std::move(buffer)).second;
    };
    switch (port.source) {
      case Port::Source::array: return call_.arrays[port.number];
      case Port::Source::cell:
        return keep(port.source,
                    port.is_written ? call_.blank({}, scope_.program()[port.number].dtype) : call_.cell(port.number));
      case Port::Source::leaves: {
        // If the serial launch runs in the parallel one's place, it stores the first leaf alone.
        const lang::Statement& total = scope_.program()[port.number];
        return keep(port.source, schedule_.order == Schedule::Order::checked
                                     ? call_.filled(op.launch.groups, total.dtype, identity_bits(total))
                                     : call_.blank({op.launch.groups}, total.dtype));
      }
      case Port::Source::status:
      case Port::Source::gate: return keep(port.source, call_.filled(1, uint64));
      case Port::Source::marks:
        return keep(port.source, call_.filled(call_.arrays[port.number].view.size(), op.lowered->mark_dtype));
      case Port::Source::saved_positions:
      case Port::Source::saved_values: {
        const Journal::Page page = journal_.add_page(port.number, entries_needed(op, port.number));
        keep(Port::Source::saved_positions, page.positions);
        keep(Port::Source::saved_values, page.values);
        return *find(port.source, port.number);
      }
      default: return logs_.buffer(port);
    }
  }

  uint64_t argument_for(const PhaseOp& op, const Word& word) {
    const std::vector<layout::View>& views = op.scope.call.views;
    switch (word.source) {
      case Word::Source::host: return scope_.call.host.get(word.number)[word.axis];
      case Word::Source::size: return views[word.number].shape[word.axis];
      case Word::Source::stride: return views[word.number].strides[word.axis];
      case Word::Source::offset: return views[word.number].offset;
      case Word::Source::count: return counts_[word.axis];
      case Word::Source::chunk: return op.chunk;
      case Word::Source::capacity: return logs_.capacity(word.number);
      case Word::Source::threads: return op.launch.groups * op.launch.group_size;
      case Word::Source::room: return find(Port::Source::saved_positions, word.number)->view.size();
      case Word::Source::fuel: break;
    }
    const bool interprets = call_.device.only_interprets() || runtime::current_options().jit == Jit::never;
    return call_.device.is_host() && interprets ? 1 << 12 : 1 << 24;
  }

  void launch(PhaseOp op) {
    const std::vector<Port>& ports = op.lowered->ports;
    SmallVector<Ref*> storage;
    for (const Port& port : ports) storage.push_back(&storage_for(op, port));
    for (const Word& word : op.lowered->words) op.launch.pass(argument_for(op, word));

    const auto operand_count =
        static_cast<int>(std::ranges::count_if(storage, [](const Ref* x) { return !is_blank(*x); }));
    std::vector<Ref> operands;
    operands.reserve(operand_count);
    std::vector<graph::Op::Result> results;
    // Where each result goes, or null if it is dropped.
    SmallVector<Ref*> destinations;
    for (int i = 0; i < length(ports); ++i) {
      const auto& [node, view] = *storage[i];
      // A rehearsal changes a copy.
      const bool is_dropped = !ports[i].is_written || node->size == 0 ||
                              (op.role.pass != Pass::run && ports[i].source == Port::Source::array);
      const bool is_new = is_blank(*storage[i]);
      op.launch.use(is_new ? operand_count + length(results) : length(operands), node->dtype,
                    is_new || ports[i].is_written, view.size());
      if (is_new || ports[i].is_written) {
        results.push_back({{std::max<int64_t>(node->size, 1)}, node->dtype, is_new ? -1 : length(operands)});
        destinations.push_back(is_dropped ? nullptr : storage[i]);
      }
      if (is_new) continue;
      // The kernel has the view among its arguments, so the operand is the whole node.
      const Ref whole{node, layout::View::row_major({node->size})};
      operands.push_back(is_dropped && ports[i].is_written ? graph::row_major_copy(whole) : whole);
      op.offsets.push_back(operands.back().node->offset);
    }

    graph::Op described{
        scope_.program().name, std::move(results),
        [op = std::move(op)](runtime::Plan& plan, graph::Tensors in, graph::Tensors out) { op.plan(plan, in, out); }};
    const std::vector<Ref> made = call_.is_lazy
                                      ? record(std::move(described), std::move(operands), call_.device, call_.checks)
                                      : run_in_place(described, operands, call_.device);
    for (int i = 0; i < length(made); ++i) {
      if (destinations[i] != nullptr) destinations[i]->node = made[i].node;
    }
    for (int i = 0; i < length(ports); ++i) {
      if (ports[i].source == Port::Source::cell && ports[i].is_written) call_.cells[ports[i].number] = *storage[i];
      if (ports[i].source != Port::Source::status) continue;
      if (const auto code = graph::read<uint64_t>(*storage[i]); code != 0) raise(lang::Fault(code));
    }
  }

  [[noreturn]] void raise(const lang::Fault& fault) const {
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

  KernelCall& call_;
  Journal& journal_;
  const Scope& scope_;
  const lang::Phase& phase_;
  const Shape& counts_;
  const Schedule& schedule_;
  Logs logs_;
  /// What the launches share.
  std::list<std::pair<Port, Ref>> buffers_;
};

}  // namespace

void launch_phase(KernelCall& call, Journal& journal, const Scope& scope, const lang::Phase& phase, const Shape& counts,
                  const Schedule& schedule) {
  std::optional<PhaseRun> run;
  if (layout::element_count(counts) > 0) run.emplace(call, journal, scope, phase, counts, schedule).run();
  for (const Id id : phase.cells) {
    if (scope.program()[id].kind != lang::Kind::total) continue;
    const Ref* leaves = run ? run->find(Port::Source::leaves, id) : nullptr;
    call.set_total(id, leaves != nullptr ? *leaves : Ref());
  }
}

}  // namespace isobit::ops
