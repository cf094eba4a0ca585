#include <list>

#include "base/check.h"
#include "fusion/plan.h"
#include "graph/evaluate.h"
#include "lang/analyze/estimate.h"
#include "lang/call/logs.h"
#include "lang/call/narration.h"
#include "lang/call/scans.h"
#include "lang/call/verdict.h"

namespace isobit::lang {
namespace {

using graph::Ref;
using Pass = Role::Pass;

/// The Op of one launch of a user's kernel. Its launch is made when the kernel is called, so that the errors come then.
struct PhaseOp {
  /// It keeps alive what `scope`, `phase` and `lowered` refer to.
  std::shared_ptr<const Recording> recording;
  CallScope scope;
  const Phase& phase;
  Shape counts;
  Role role;
  /// The target that the launch was made for.
  Target target{};
  const Lowered* lowered = nullptr;
  int64_t chunk = 0;
  /// Its slots count the operands, and then the results.
  runtime::Launch launch{};
  /// Where the launch's arguments assume that each operand starts in its buffer.
  SmallVector<int64_t> offsets{};

  /// Estimates the instructions. A serial loop counts as long, so that a CPU compiles its kernel at once.
  double work() const {
    double each = 0;
    for (const Statement& statement : statements_of(scope.program, phase)) {
      const bool is_unknown = statement.kind == Kind::serial || (statement.is_loop() && counts.empty());
      each += is_unknown ? 1e9 : 4.0 * static_cast<double>(layout::element_count(statement.shape()));
    }
    return each * static_cast<double>(layout::element_count(counts));
  }

  /// Chooses the kernel and the groups. The launch has no buffers or arguments yet.
  void lower(const Target& on, std::string_view device) {
    const Dispatch chosen = choose_dispatch(scope, phase, counts, on, role);
    require<DeviceError>(chosen.variant.group_size <= on.max_group_size,
                         "{}: has {} threads a program, and {} allows it {}; use fewer warps", scope.program.name,
                         chosen.variant.group_size, device, on.max_group_size);
    target = on;
    lowered = &recording->lower(phase, chosen.variant);
    chunk = chosen.chunk;
    launch = {.key = lowered->key,
              .build = [own = lowered](const runtime::Launch& /*launch*/) { return own->kernel; },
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
        // The operand was pending at the call, and has since taken over the middle of a buffer.
        use.slot = fusion::packed(plan, operands[use.slot]).slot;
      }
    }
    plan.launches.push_back(std::move(placed));
  }
};

class PhaseRun {
 public:
  PhaseRun(KernelCall& call, Journal& journal, const CallScope& scope, const Phase& phase,
           const PhaseSchedule& schedule)
      : call_(call),
        journal_(journal),
        scope_(scope),
        phase_(phase),
        schedule_(schedule),
        logs_(call, scope, phase, schedule.logged, layout::element_count(schedule.counts)),
        scans_(call, scope, phase, schedule.scanned, layout::element_count(schedule.counts)),
        narration_(call, scope, phase) {}

  void run() {
    if (narration_.is_needed()) narrate();
    Pass last_pass = Pass::run;
    for (Role& role : schedule_.roles(scope_, phase_)) {
      if (std::exchange(last_pass, role.pass) == Pass::count && role.pass == Pass::run) {
        await_verdict(call_);
        logs_.make_room();
      }
      if (!can_heed_status(scope_.program, phase_)) await_verdict(call_);
      role.heeds_status = call_.may_have_failed;
      for (const Statement& statement : statements_of(scope_.program, phase_)) {
        const int array = statement.slot;
        if (role.pass == Pass::run && statement.changes_array() && journal_.covers(array) && !role.logs(array) &&
            !role.scans(array) && !role.journals(array))
          role.journaled.push_back(array);
      }
      if (!role.journaled.empty()) role.deferred.clear();
      const int counter = role.rehearses_visits() ? role.scanned.back() : -1;
      launch(lowered_for(std::move(role)));
      if (last_pass == Pass::count_visits) await_verdict(call_);
      if (counter >= 0) last_pass == Pass::visit ? scans_.scan(counter, journal_) : scans_.make_room(counter);
    }
    // A log that is half written has keys that could be anything.
    if (!schedule_.logged.empty()) await_verdict(call_);
    logs_.apply(journal_);
  }

  /// Returns null unless a launch has used that buffer.
  Ref* find(BufferKind kind, int number) {
    const auto found = std::ranges::find_if(
        buffers_, [&](const auto& each) { return each.first.kind == kind && each.first.number == number; });
    return found != buffers_.end() ? &found->second : nullptr;
  }

 private:
  void narrate() {
    const PhaseOp op = lowered_for(narrating_role(scope_, phase_));
    for (bool is_done = false; !is_done; is_done = narration_.finish()) {
      narration_.prepare(op.launch.groups);
      launch(op);
    }
    if (narration_.status() != 0) raise(Fault(narration_.status()));
  }

  PhaseOp lowered_for(Role role) const {
    PhaseOp op{scope_.recording.shared_from_this(), scope_, phase_, schedule_.counts, std::move(role)};
    std::ranges::transform(call_.arrays, op.scope.views.begin(), graph::in_buffer);
    op.lower(call_.device.target(), call_.device.name());
    if (call_.device.is_host() || call_.device.prepare(op.launch).module->max_group_size() >= op.launch.group_size)
      return op;
    // The sizes of some buffers follow from that of the groups, which only the compiled kernel settles.
    const auto add_launch = [&](runtime::Plan& plan) {
      op.lower(plan.target, call_.device.name());
      plan.launches.push_back(op.launch);
    };
    const runtime::Executor compiled(call_.device, runtime::planner(0, add_launch));
    return op;
  }

  /// Guesses the size of a journal's page. A store takes an entry for each of its lanes, even for those that are off.
  double entries_needed(const PhaseOp& op, int array) const {
    constexpr double spare = 64;
    const Program& program = scope_.program;
    const bool is_gpu = op.target.is_gpu();
    const Estimate estimate(scope_);
    double each = 0;
    for (Id id = phase_.first; id < phase_.last; ++id) {
      const Statement& store = program[id];
      if (!store.changes_array() || store.slot != array) continue;
      const int64_t elements = !store.is_tile()                ? 1
                               : is_gpu && !store.is_indexed() ? 2 * store.placement.register_count()
                                                               : layout::element_count(store.shape());
      each += estimate.times(id, phase_.first + (schedule_.counts.empty() ? 0 : 1)) * static_cast<double>(elements);
    }
    const int threads = op.launch.group_size;
    const int64_t iterations = layout::element_count(schedule_.counts);
    if (op.role.is_serial) return std::max(each * static_cast<double>(iterations), 1.0) * threads + spare;
    const int64_t own = is_gpu || op.chunk == 1 ? ceil_div(op.chunk, threads) : 2 * std::min(op.chunk, iterations) + 16;
    return std::max(each, 1.0) * static_cast<double>(own * threads * op.launch.groups);
  }

  /// Finds the array behind one of a launch's buffers. The first launch that needs one of the phase's own makes it.
  Ref& storage_for(const PhaseOp& op, const LaunchBuffer& buffer) {
    if (Ref* own = find(buffer.kind, buffer.number)) return *own;
    const auto keep = [&](BufferKind kind, Ref array) -> Ref& {
      return buffers_.emplace_back(LaunchBuffer{kind, buffer.number}, std::move(array)).second;
    };
    switch (buffer.kind) {
      case BufferKind::array: return call_.arrays[buffer.number];
      case BufferKind::cell:
        return keep(buffer.kind, buffer.is_written ? call_.blank({}, scope_.program[buffer.number].dtype)
                                                   : call_.cell(buffer.number));
      case BufferKind::leaves: {
        // If the serial launch runs in the parallel one's place, it stores the first leaf alone.
        const Statement& total = scope_.program[buffer.number];
        return keep(buffer.kind, schedule_.order == LoopOrder::checked
                                     ? call_.filled(op.launch.groups, total.dtype, identity_bits(total))
                                     : call_.blank({op.launch.groups}, total.dtype));
      }
      case BufferKind::status:
        if (call_.status.node == nullptr) call_.status = call_.filled(1, uint64);
        return call_.status;
      case BufferKind::gate: return keep(buffer.kind, call_.filled(1, uint64));
      case BufferKind::marks:
        return keep(buffer.kind, call_.filled(call_.arrays[buffer.number].view.size(), op.lowered->mark_dtype));
      case BufferKind::saved_positions:
      case BufferKind::saved_values: {
        const Journal::Page page = journal_.add_page(buffer.number, entries_needed(op, buffer.number));
        keep(BufferKind::saved_positions, page.positions);
        keep(BufferKind::saved_values, page.values);
        return *find(buffer.kind, buffer.number);
      }
      case BufferKind::transcript:
      case BufferKind::stretches:
      case BufferKind::lengths:
      case BufferKind::faults: return narration_.storage_for(buffer.kind);
      default:
        return buffer.kind >= BufferKind::visit_starts ? scans_.storage_for(buffer, op.lowered->mark_dtype)
                                                       : logs_.storage_for(buffer);
    }
  }

  uint64_t argument_for(const PhaseOp& op, const LaunchArgument& argument) {
    const std::vector<layout::View>& views = op.scope.views;
    switch (argument.kind) {
      case ArgumentKind::host: return scope_.host.get(argument.number)[argument.axis];
      case ArgumentKind::size: return views[argument.number].shape[argument.axis];
      case ArgumentKind::stride: return views[argument.number].strides[argument.axis];
      case ArgumentKind::offset: return views[argument.number].offset;
      case ArgumentKind::count: return schedule_.counts[argument.axis];
      case ArgumentKind::chunk: return op.chunk;
      case ArgumentKind::entries: return logs_.entries(argument.number);
      case ArgumentKind::capacity: return logs_.capacity(argument.number);
      case ArgumentKind::threads: return op.launch.groups * op.launch.group_size;
      case ArgumentKind::room: return find(BufferKind::saved_positions, argument.number)->view.size();
      case ArgumentKind::visits: return scans_.visits_per_iteration(argument.number);
      case ArgumentKind::fuel: break;
    }
    const bool interprets = call_.device.only_interprets() || runtime::current_options().jit == Jit::never;
    return narration_.fuel(op.role, call_.device.is_host() && interprets ? 1 << 12 : 1 << 24);
  }

  void launch(PhaseOp op) {
    const std::vector<LaunchBuffer>& wanted = op.lowered->buffers;
    SmallVector<Ref*> storage;
    for (const LaunchBuffer& buffer : wanted) storage.push_back(&storage_for(op, buffer));
    for (const LaunchArgument& argument : op.lowered->arguments) op.launch.pass(argument_for(op, argument));

    const int operand_count = std::ranges::count_if(storage, [](const Ref* x) { return !is_blank(*x); });
    std::vector<Ref> operands;
    operands.reserve(operand_count);
    std::vector<graph::Op::Result> results;
    // Where each result goes, or null if it is dropped.
    SmallVector<Ref*> destinations;
    for (int i = 0; i < length(wanted); ++i) {
      const auto& [node, view] = *storage[i];
      const bool is_array = wanted[i].kind == BufferKind::array;
      // A rehearsal changes a copy.
      const bool is_dropped = !wanted[i].is_written || node->size == 0 || (op.role.pass != Pass::run && is_array);
      const bool is_new = is_blank(*storage[i]);
      op.launch.use(is_new ? operand_count + length(results) : length(operands), node->dtype,
                    is_new || wanted[i].is_written, view.size());
      if (is_new || wanted[i].is_written) {
        results.push_back({{std::max<int64_t>(node->size, 1)}, node->dtype, is_new ? -1 : length(operands)});
        destinations.push_back(is_dropped ? nullptr : storage[i]);
      }
      if (is_new) continue;
      // The kernel has the view among its arguments, so the operand is the whole node.
      const Ref whole{node, layout::View::row_major({node->size})};
      operands.push_back(is_dropped && wanted[i].is_written ? graph::row_major_copy(whole) : whole);
      op.offsets.push_back(is_array ? op.scope.views[wanted[i].number].offset - view.offset : 0);
    }

    graph::Op described{
        scope_.program.name, std::move(results),
        [op = std::move(op)](runtime::Plan& plan, graph::Tensors in, graph::Tensors out) { op.plan(plan, in, out); }};
    const std::vector<Ref> made = call_.is_lazy
                                      ? record(std::move(described), std::move(operands), call_.device, call_.checks)
                                      : run_in_place(described, operands, call_.device);
    for (int i = 0; i < length(made); ++i) {
      if (destinations[i] != nullptr) destinations[i]->node = made[i].node;
    }
    for (int i = 0; i < length(wanted); ++i) collect(wanted[i], *storage[i]);
  }

  /// Keeps a cell that the launch has written, and notes that it may have reported a fault.
  void collect(const LaunchBuffer& buffer, const Ref& array) const {
    if (buffer.kind == BufferKind::cell && buffer.is_written) call_.cells[buffer.number] = array;
    if (buffer.kind != BufferKind::status) return;
    call_.may_have_failed = true;
    // A kernel with messages must know which run of which phase has failed.
    if (scope_.program.formats.empty()) return;
    if (const std::optional<Fault> fault = read_status(call_)) raise(*fault);
  }

  [[noreturn]] void raise(const Fault& fault) const {
    call_.checks.require_passed();
    if (!scope_.program[fault.statement].changes_array()) narration_.suspect(fault);
    raise_fault(call_, fault);
  }

  KernelCall& call_;
  Journal& journal_;
  const CallScope& scope_;
  const Phase& phase_;
  const PhaseSchedule& schedule_;
  Logs logs_;
  Scans scans_;
  Narration narration_;
  /// The buffers that the phase's launches share. A list keeps references to them valid.
  std::list<std::pair<LaunchBuffer, Ref>> buffers_;
};

/// Whether the phase only asserts what is proven, or has prints that this call does not reach.
bool is_idle(const CallScope& scope, const Phase& phase) {
  if (scope.program.formats.empty() || !phase.cells.empty()) return false;
  for (Id id = phase.first; id < phase.last; ++id) {
    if (scope.program[id].changes_array() || scope.ranges->notes[id].is_unproven) return false;
  }
  return !may_report(scope, phase.first, phase.last);
}

}  // namespace

void launch_phase(KernelCall& call, Journal& journal, const CallScope& scope, const Phase& phase,
                  const PhaseSchedule& schedule) {
  if (is_idle(scope, phase)) return;
  std::optional<PhaseRun> run;
  if (layout::element_count(schedule.counts) > 0) run.emplace(call, journal, scope, phase, schedule).run();
  for (const Id id : phase.cells) {
    if (scope.program[id].kind != Kind::total) continue;
    const Ref* leaves = run ? run->find(BufferKind::leaves, id) : nullptr;
    call.set_total(id, leaves != nullptr ? *leaves : Ref());
  }
}

}  // namespace isobit::lang
