#include <utility>

#include "base/interrupts.h"
#include "base/platform.h"
#include "base/threads.h"
#include "graph/evaluate.h"
#include "lang/analyze/expand.h"
#include "lang/call/phase.h"

namespace isobit {
namespace {

using graph::Ref;
using lang::Id;
using lang::Kind;
using ops::Schedule;

bool is_while_loop(const lang::Statement& statement) {
  return statement.kind == Kind::serial && statement.operands.empty();
}

/// Makes the launches of a call's phases. They are pending unless the host must see something of them first. Then they
/// run at once, and each array that they change is a copy or has a journal, so that an error changes nothing.
class Launcher {
 public:
  Launcher(const ops::Recording& recording, std::span<const detail::KernelArgument> arguments, double growth)
      : arguments_(arguments), call_(recording, arguments), program_(recording.program), journal_(call_, growth) {}

  std::vector<Array> run(int own_copies) {
    const auto held = call_.device.lock();
    std::vector<Choice> choices = foresee();
    for (const lang::ArrayInfo& info : program_.arrays) {
      if (info.is_written && info.argument >= 0) check_writable(info);
    }
    call_.is_lazy = length(choices) == length(program_.phases) && !needs_host(choices);
    // What reads shared memory cannot wait, but one launch that cannot fail needs no copy to fall back on.
    const bool is_sure = call_.is_lazy && length(choices) == 1 && choices[0].schedule.is_one_launch();
    if (std::ranges::any_of(call_.arrays, [](const Ref& x) { return x.node->needs_shared.load(); }))
      call_.is_lazy = false;
    call_.is_lazy ? gather_lazily() : gather_arrays(own_copies, is_sure);
    try {
      const auto whole = interrupts::hold_off(is_sure && is_in_place_);
      run_phases(call_.scope, choices);
      if (!call_.is_lazy) call_.device.submit();
      return finish();
    } catch (...) {
      journal_.undo();
      throw;
    }
  }

 private:
  struct Choice {
    Shape counts;
    Schedule schedule;
  };
  /// What follows some phases: the next one, or a jump that the host must take.
  enum class Flow : std::uint8_t { on, next_trip, out_of_loop };

  /// Waits for a value that the host does not compute.
  int64_t integer(const ops::Scope& scope, Id id) const {
    if (scope.program()[id].is_host) return scope.call.host.integer(id);
    const Ref cell = call_.cell(id);
    return cell.node->dtype == bool_ ? graph::read<std::uint8_t>(cell) : graph::read<int64_t>(cell);
  }

  Shape operands_of(const ops::Scope& scope, Id id) const {
    Shape all;
    for (const Id operand : scope.program()[id].operands) all.push_back(integer(scope, operand));
    return all;
  }

  Choice choose(const ops::Scope& scope, const lang::Phase& phase) const {
    const ops::Machine machine = call_.machine();
    // A loop of an expansion can still run on one thread, where the host may not wait for its counts.
    const bool learns = machine.may_wait || &scope == &call_.scope || scope.program().has_host_operands(phase.first);
    Shape counts;
    if (scope.program()[phase.first].kind == Kind::parallel && learns) {
      counts = operands_of(scope, phase.first);
      ops::check_shape(program_.name + "'s grid", counts);
    }
    Schedule schedule = choose_schedule(scope, phase, counts, machine);
    return {std::move(counts), std::move(schedule)};
  }

  /// For the phases before the first whose counts the data decides.
  std::vector<Choice> foresee() const {
    std::vector<Choice> choices;
    choices.reserve(program_.phases.size());
    for (const lang::Phase& phase : program_.phases) {
      if (program_[phase.first].kind == Kind::parallel && !program_.has_host_operands(phase.first)) break;
      choices.push_back(choose(call_.scope, phase));
    }
    return choices;
  }

  /// Whether the host must run a loop, or wait to see a count or whether an index is out of range.
  bool needs_host(const std::vector<Choice>& choices) const {
    for (int number = 0; number < length(choices); ++number) {
      const Schedule& schedule = choices[number].schedule;
      if (schedule.order == Schedule::Order::expanded ||
          schedule.needs_counting(call_.scope.call, program_.phases[number]))
        return true;
    }
    // Ctrl-C can stop an interpreted loop that never ends, unless it is held off.
    if (call_.device.only_interprets() && std::ranges::any_of(program_.code, is_while_loop)) return true;
    return std::ranges::any_of(call_.scope.call.ranges.notes, &lang::Note::is_unproven);
  }

  bool is_overwritten(int number) const {
    return overwrites(program_, call_.scope.call.host, number, call_.arrays[number].view.shape);
  }

  /// Makes each array that is written a whole node. Whether it gets a copy is decided when it is evaluated.
  void gather_lazily() {
    SmallVector<graph::Node*> long_chains;
    for (int number = 0; number < length(program_.arrays); ++number) {
      Ref& own = call_.arrays[number];
      const bool is_written = program_.arrays[number].is_written;
      if (is_written && is_overwritten(number)) own = call_.blank(own.view.shape, own.node->dtype);
      if (is_written && (!is_whole(own) || own.node->offset != 0)) own = graph::row_major_copy(own);
      if (own.node->pending_ops > graph::most_pending_ops / 2) long_chains.push_back(own.node.get());
    }
    // A cut between two launches of this call would copy its arrays, since the caller still holds them.
    graph::evaluate(long_chains, graph::Keep::all_held);
  }

  /// Evaluates what is read, and gives each array that is written a row-major buffer that nothing else reads.
  void gather_arrays(int own_copies, bool is_sure) {
    SmallVector<graph::Node*> read;
    for (int number = 0; number < length(program_.arrays); ++number) {
      if (!program_.arrays[number].is_written) read.push_back(call_.arrays[number].node.get());
    }
    graph::evaluate(read);
    for (int number = 0; number < length(program_.arrays); ++number) {
      if (program_.arrays[number].is_written) make_writable(number, own_copies, is_sure);
    }
  }

  void check_writable(const lang::ArrayInfo& info) const {
    require<TypeError>(std::holds_alternative<Array*>(arguments_[info.argument]),
                       "{}: stores to {}, which is const; pass an array that can take a new value", program_.name,
                       info.name);
    for (const lang::ArrayInfo& other : program_.arrays) {
      const bool is_same = other.is_written && other.argument > info.argument &&
                           ops::array_of(arguments_[other.argument]) == ops::array_of(arguments_[info.argument]);
      require(!is_same, "{}: stores to both {} and {}, which are one array; pass two", program_.name, info.name,
              other.name);
    }
  }

  void make_writable(int number, int own_copies, bool is_sure) {
    Ref& own = call_.arrays[number];
    const bool is_overwritten = this->is_overwritten(number);
    // A replay has nothing to undo it.
    const bool may_change = is_sure || (!is_overwritten && call_.machine().may_wait && journal_.is_worth(number));
    if (may_change && take_over(number, own_copies, is_overwritten)) {
      is_in_place_ = true;
      if (!is_sure) journal_.cover(number);
    } else if (is_overwritten) {
      own = call_.blank(own.view.shape, own.node->dtype);
    } else {
      const Ref copy = graph::row_major_copy(own);
      evaluate(copy);
      own = copy;
    }
  }

  /// Whether an argument's own buffer can be stored to, unseen by any other array.
  bool take_over(int number, int own_copies, bool is_overwritten) {
    const int argument = program_.arrays[number].argument;
    Ref& own = call_.arrays[number];
    if (argument < 0 || !is_whole(own) || own.view.size() == 0 ||
        ops::array_of(arguments_[argument])->copies() > own_copies || (is_overwritten && own.node->buffer == nullptr)) {
      return false;
    }
    const Ref& given = ops::array_of(arguments_[argument])->impl();
    own.node.reset();
    evaluate(given);
    if (!is_overwritten) graph::run_readers_before_update(given.node, *given.node);
    const bool is_alone = given.node.use_count() == 1 && given.node->offset == 0 &&
                          runtime::can_overwrite(given.node->buffer, call_.device);
    own.node = given.node;
    return is_alone;
  }

  Flow run_phases(const ops::Scope& scope, std::span<Choice> foreseen = {}) {
    const lang::Program& program = scope.program();
    for (int number = 0; number < length(program.phases); ++number) {
      const lang::Phase& phase = program.phases[number];
      if (program[phase.first].is_jump())
        return program[phase.first].kind == Kind::break_ ? Flow::out_of_loop : Flow::next_trip;
      const Choice choice = number < length(foreseen) ? std::move(foreseen[number]) : choose(scope, phase);
      if (choice.schedule.order != Schedule::Order::expanded) {
        launch_phase(call_, journal_, scope, phase, choice.counts, choice.schedule);
      } else if (const Flow flow = run_expanded(scope, phase); flow != Flow::on) {
        return flow;
      }
    }
    return Flow::on;
  }

  Flow run_expanded(const ops::Scope& outer, const lang::Phase& phase) {
    require_stack();
    const Id region = region_of(outer.program(), phase);
    const bool loops = region != lang::none && outer.program()[region].is_loop();
    const Shape operands = region != lang::none ? operands_of(outer, region) : Shape();
    if (!loops && region != lang::none && operands[0] == 0) return Flow::on;

    ops::Scope inner = outer.expanded(phase);
    const auto own_arrays = std::span(inner.program().arrays).subspan(call_.arrays.size());
    for (const lang::ArrayInfo& info : own_arrays) {
      const bool has_leaves = info.total != lang::none;
      const Ref array = has_leaves ? call_.filled(layout::element_count(operands), info.dtype,
                                                  ops::identity_bits(inner.program()[info.total]))
                                   : call_.blank({}, info.dtype);
      call_.arrays.push_back({array.node, {}});
    }
    Flow flow = Flow::on;
    if (loops) {
      run_trips(outer, inner, region, operands);
    } else {
      inner.enter();
      flow = run_phases(inner);
    }
    for (; call_.arrays.size() > outer.program().arrays.size(); call_.arrays.pop_back()) {
      const std::shared_ptr<graph::Node>& leaves = call_.arrays.back().node;
      if (const Id total = inner.program().arrays[call_.arrays.size() - 1].total; total != lang::none)
        call_.set_total(total, {leaves, layout::View::row_major({leaves->size})});
    }
    return flow;
  }

  void run_trips(const ops::Scope& outer, ops::Scope& inner, Id loop, const Shape& counts) {
    if (std::ranges::count(counts, 0) > 0) return;
    // Each is (start, stop, step).
    std::vector<Shape> bounds(counts.size());
    for (int axis = 0; axis < length(counts); ++axis) bounds[axis] = operands_of(outer, loop + 1 + axis);
    Shape at(counts.size(), 0);
    for (Shape indices = at;;) {
      interrupts::check();
      for (int axis = 0; axis < length(at); ++axis) indices[axis] = bounds[axis][0] + at[axis] * bounds[axis][2];
      inner.enter(loop, indices);
      if (run_phases(inner) == Flow::out_of_loop) return;

      int axis = length(at) - 1;
      while (axis >= 0 && ++at[axis] == counts[axis]) at[axis--] = 0;
      if (axis < 0 && !counts.empty()) return;
      for (int number = length(outer.program().arrays); number < length(call_.arrays); ++number) {
        if (inner.program().arrays[number].total != lang::none) ++call_.arrays[number].view.offset;
      }
    }
  }

  std::vector<Array> finish() {
    if (!call_.is_lazy) {
      for (int number = 0; number < length(program_.arrays); ++number) {
        if (program_.arrays[number].is_written) call_.arrays[number].node->checks = call_.checks;
      }
      for (const auto& [id, cell] : call_.cells) cell.node->checks = call_.checks;
    }
    std::vector<Array> results;
    results.reserve(program_.results.size());
    for (const lang::Result& result : program_.results)
      results.emplace_back(result.array >= 0 ? call_.arrays[result.array] : scalar(result.value));
    for (int number = 0; number < length(program_.arrays); ++number) {
      const lang::ArrayInfo& info = program_.arrays[number];
      if (info.is_written && info.argument >= 0)
        *std::get<Array*>(arguments_[info.argument]) = Array(call_.arrays[number]);
    }
    return results;
  }

  Ref scalar(Id id) const {
    if (!program_[id].is_host) return call_.cell(id);
    return graph::constant({}, program_[id].dtype, call_.scope.call.host.get(id), call_.device);
  }

  std::span<const detail::KernelArgument> arguments_;
  ops::KernelCall call_;
  const lang::Program& program_;
  ops::Journal journal_;
  /// It stores to an argument's own buffer.
  bool is_in_place_ = false;
};

}  // namespace

std::vector<Array> detail::launch(const ops::Recording& recording, std::span<const KernelArgument> arguments,
                                  int own_copies) {
  require_stack();
  const platform::DefaultFloatMode float_mode;
  for (double growth = 1;;) {
    try {
      return Launcher(recording, arguments, growth).run(own_copies);
    } catch (const ops::Journal::Full& full) {
      growth *= full.could_grow ? 16 : 0;
    }
  }
}

}  // namespace isobit
