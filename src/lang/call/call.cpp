#include "lang/call/call.h"

#include <iostream>
#include <utility>

#include "base/interrupts.h"
#include "base/platform.h"
#include "base/threads.h"
#include "bridge/messages.h"
#include "graph/evaluate.h"
#include "lang/analyze/rewrite.h"
#include "lang/call/journal.h"
#include "lang/call/narration.h"
#include "lang/call/verdict.h"

namespace isobit::lang {
namespace {

runtime::Device& common_device(const std::string& name, std::span<const detail::KernelArgument> arguments) {
  std::optional<Device> device;
  for (const detail::KernelArgument& argument : arguments) {
    const Array* array = array_of(argument);
    if (array == nullptr) continue;
    if (!device) device = array->device();
    require<DeviceError>(array->device() == *device, "{}: the arrays are on {} and {}; move one with to_device", name,
                         device->name(), array->device().name());
  }
  return ops::device_or_default(device);
}

using graph::Ref;

/// Makes the launches of a call's phases. They are pending unless the host must see something of them first. Then they
/// run at once, and each array that they change is a copy or has a journal, so that an error changes nothing.
class Launcher {
 public:
  Launcher(const Recording& recording, std::span<const detail::KernelArgument> arguments, double growth,
           Narrator& narrator)
      : arguments_(arguments), call_(recording, arguments), program_(recording.program), journal_(call_, growth) {
    call_.narrator = &narrator;
  }

  std::vector<Array> run(int own_copies) {
    const auto held = call_.device.lock();
    require<TypeError>(
        call_.machine().may_wait || !may_report(call_.scope, 0, program_.size()),
        "compile: the kernel {} prints, or asserts what its sizes and numbers do not prove, and a replay "
        "cannot wait for that; call it outside the compiled function, or return what you want to see",
        program_.name);
    std::vector<PhaseSchedule> schedules = foresee();
    for (const ArrayInfo& info : program_.arrays) {
      if (info.is_written && info.argument >= 0) check_writable(info);
    }
    call_.is_lazy = length(schedules) == length(program_.phases) && !needs_host(schedules);
    // Other libraries may write shared memory next, so a call that reads some cannot be lazy. If it is one launch that
    // cannot fail, it still needs no copy to fall back on.
    const bool is_sure = call_.is_lazy && length(schedules) == 1 && schedules[0].is_one_launch();
    if (std::ranges::any_of(call_.arrays, [](const Ref& x) { return x.node->needs_shared.load(); }))
      call_.is_lazy = false;
    call_.is_lazy ? gather_lazily() : gather_arrays(own_copies, is_sure);
    try {
      const auto whole = interrupts::hold_off(is_sure && is_in_place_);
      run_phases(call_.scope, schedules);
      await_verdict(call_);
      if (!call_.is_lazy) call_.device.submit();
      return finish();
    } catch (...) {
      journal_.undo();
      throw;
    }
  }

 private:
  /// What follows some phases: the next one, or a jump that the host must take.
  enum class Flow : std::uint8_t { on, next_trip, out_of_loop };

  /// Waits for a value that the host does not compute.
  int64_t integer(const CallScope& scope, Id id) {
    if (scope.program[id].is_host) return scope.host.integer(id);
    await_verdict(call_);
    const Ref cell = call_.cell(id);
    return cell.node->dtype == bool_ ? graph::read<std::uint8_t>(cell) : graph::read<int64_t>(cell);
  }

  Shape operands_of(const CallScope& scope, Id id) {
    Shape all;
    for (const Id operand : scope.program[id].operands) all.push_back(integer(scope, operand));
    return all;
  }

  PhaseSchedule choose(const CallScope& scope, const Phase& phase) {
    const Machine machine = call_.machine();
    // While the host may not wait for counts, a loop of an expansion does without them and runs on one thread.
    const bool learns = machine.may_wait || &scope == &call_.scope || scope.program.has_host_operands(phase.first);
    Shape counts;
    if (scope.program[phase.first].kind == Kind::parallel && learns) {
      counts = operands_of(scope, phase.first);
      ops::check_shape(program_.name + "'s grid", counts);
    }
    return choose_schedule(scope, phase, counts, machine);
  }

  /// Chooses the schedules of the phases, up to the first one whose counts depend on the data.
  std::vector<PhaseSchedule> foresee() {
    std::vector<PhaseSchedule> schedules;
    schedules.reserve(program_.phases.size());
    for (const Phase& phase : program_.phases) {
      if (program_[phase.first].kind == Kind::parallel && !program_.has_host_operands(phase.first)) break;
      schedules.push_back(choose(call_.scope, phase));
    }
    return schedules;
  }

  /// Whether the host must run a loop, or wait to see a count or whether an index is out of range.
  bool needs_host(const std::vector<PhaseSchedule>& schedules) const {
    for (int number = 0; number < length(schedules); ++number) {
      const PhaseSchedule& schedule = schedules[number];
      if (schedule.order == LoopOrder::expanded || schedule.needs_counting(call_.scope, program_.phases[number]))
        return true;
    }
    if (may_report(call_.scope, 0, program_.size())) return true;
    // Ctrl-C can stop an interpreted loop that never ends, unless it is held off.
    const auto is_while_loop = [](const Statement& loop) { return loop.kind == Kind::serial && loop.operands.empty(); };
    if (call_.device.only_interprets() && std::ranges::any_of(program_.code, is_while_loop)) return true;
    return std::ranges::any_of(call_.scope.ranges->notes, &Note::is_unproven);
  }

  bool is_overwritten(int number) const {
    return overwrites(program_, call_.scope.host, number, call_.arrays[number].view.shape);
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
    // Long chains are evaluated now. Doing so between two launches would copy the arrays that the caller holds.
    graph::evaluate(long_chains, graph::Keep::all_held);
  }

  /// Evaluates what is read, and gives each array that is written a row-major buffer that nothing else reads.
  void gather_arrays(int own_copies, bool is_sure) {
    SmallVector<graph::Node*> read;
    for (int number = 0; number < length(program_.arrays); ++number) {
      if (!program_.arrays[number].is_written) read.push_back(call_.arrays[number].node.get());
    }
    graph::evaluate(read);
    // Copies of one shape share a launch.
    SmallVector<graph::Node*> copies;
    for (int number = 0; number < length(program_.arrays); ++number) {
      if (!program_.arrays[number].is_written) continue;
      make_writable(number, own_copies, is_sure);
      if (!is_blank(call_.arrays[number])) copies.push_back(call_.arrays[number].node.get());
    }
    graph::evaluate(copies);
  }

  void check_writable(const ArrayInfo& info) const {
    require<TypeError>(std::holds_alternative<Array*>(arguments_[info.argument]),
                       "{}: stores to {}, which is const; pass an array that can take a new value", program_.name,
                       info.name);
    for (const ArrayInfo& other : program_.arrays) {
      const bool is_same = other.is_written && other.argument > info.argument &&
                           array_of(arguments_[other.argument]) == array_of(arguments_[info.argument]);
      require(!is_same, "{}: stores to both {} and {}, which are one array; pass two", program_.name, info.name,
              other.name);
    }
  }

  void make_writable(int number, int own_copies, bool is_sure) {
    Ref& own = call_.arrays[number];
    const bool is_overwritten = this->is_overwritten(number);
    // A replay of a compiled function could not undo a change from a journal.
    const bool may_change = is_sure || (!is_overwritten && call_.machine().may_wait && journal_.is_worth(number));
    if (may_change && take_over(number, own_copies, is_overwritten)) {
      is_in_place_ = true;
      if (!is_sure) journal_.cover(number);
    } else if (is_overwritten) {
      own = call_.blank(own.view.shape, own.node->dtype);
    } else {
      own = graph::row_major_copy(own);
    }
  }

  /// Whether an argument's own buffer can be stored to, unseen by any other array.
  bool take_over(int number, int own_copies, bool is_overwritten) {
    const int argument = program_.arrays[number].argument;
    Ref& own = call_.arrays[number];
    if (argument < 0 || !is_whole(own) || own.view.size() == 0 ||
        array_of(arguments_[argument])->copies() > own_copies || (is_overwritten && own.node->buffer == nullptr)) {
      return false;
    }
    const Ref& given = array_of(arguments_[argument])->impl();
    own.node.reset();
    evaluate(given);
    if (!is_overwritten) graph::run_readers_before_update(given.node, *given.node);
    const bool is_alone = given.node.use_count() == 1 && given.node->offset == 0 &&
                          runtime::can_overwrite(given.node->buffer, call_.device);
    own.node = given.node;
    return is_alone;
  }

  Flow run_phases(const CallScope& scope, std::span<PhaseSchedule> foreseen = {}) {
    const Program& program = scope.program;
    for (int number = 0; number < length(program.phases); ++number) {
      const Phase& phase = program.phases[number];
      if (program[phase.first].is_jump())
        return program[phase.first].kind == Kind::break_ ? Flow::out_of_loop : Flow::next_trip;
      const PhaseSchedule schedule = number < length(foreseen) ? std::move(foreseen[number]) : choose(scope, phase);
      if (schedule.order != LoopOrder::expanded) {
        launch_phase(call_, journal_, scope, phase, schedule);
      } else if (const Flow flow = run_expanded(scope, phase); flow != Flow::on) {
        return flow;
      }
    }
    return Flow::on;
  }

  Flow run_expanded(const CallScope& outer, const Phase& phase) {
    require_stack();
    const Id region = region_of(outer.program, phase);
    const bool loops = region != none && outer.program[region].is_loop();
    const Shape operands = region != none ? operands_of(outer, region) : Shape();
    if (!loops && region != none && operands[0] == 0) return Flow::on;

    CallScope inner = outer.expanded(phase);
    const auto own_arrays = std::span(inner.program.arrays).subspan(call_.arrays.size());
    for (const ArrayInfo& info : own_arrays) {
      const bool has_leaves = info.total != none;
      const Ref array = has_leaves ? call_.filled(layout::element_count(operands), info.dtype,
                                                  identity_bits(inner.program[info.total]))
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
    for (; call_.arrays.size() > outer.program.arrays.size(); call_.arrays.pop_back()) {
      const std::shared_ptr<graph::Node>& leaves = call_.arrays.back().node;
      if (const Id total = inner.program.arrays[call_.arrays.size() - 1].total; total != none)
        call_.set_total(total, {leaves, layout::View::row_major({leaves->size})});
    }
    return flow;
  }

  void run_trips(const CallScope& outer, CallScope& inner, Id loop, const Shape& counts) {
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
      for (int number = length(outer.program.arrays); number < length(call_.arrays); ++number) {
        if (inner.program.arrays[number].total != none) ++call_.arrays[number].view.offset;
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
    for (const Output& result : program_.results)
      results.emplace_back(result.array >= 0 ? call_.arrays[result.array] : scalar(result.value));
    for (int number = 0; number < length(program_.arrays); ++number) {
      const ArrayInfo& info = program_.arrays[number];
      if (info.is_written && info.argument >= 0)
        *std::get<Array*>(arguments_[info.argument]) = Array(call_.arrays[number]);
    }
    return results;
  }

  Ref scalar(Id id) const {
    if (!program_[id].is_host) return call_.cell(id);
    return graph::constant({}, program_[id].dtype, call_.scope.host.get(id), call_.device);
  }

  std::span<const detail::KernelArgument> arguments_;
  KernelCall call_;
  const Program& program_;
  Journal journal_;
  /// The call stores to an argument's own buffer.
  bool is_in_place_ = false;
};

}  // namespace

KernelCall::KernelCall(const Recording& recording, std::span<const detail::KernelArgument> arguments)
    : program(recording.program),
      device(common_device(program.name, arguments)),
      scope{{program, recording.host_code.start()}, recording} {
  HostValues& host = scope.host;
  arrays.reserve(program.arrays.size());
  for (const ArrayInfo& info : program.arrays) {
    if (info.argument >= 0) arrays.push_back(array_of(arguments[info.argument])->impl());
  }
  for (Id id = 0; id < program.size(); ++id) {
    const Statement& statement = program[id];
    if (statement.kind == Kind::argument)
      host.set(id, encode_parts(program.name, std::get<Scalar>(arguments[statement.slot]), statement.dtype));
    if (statement.kind == Kind::size)
      host.set(id, {static_cast<uint64_t>(arrays[statement.slot].view.shape[statement.axis])});
  }
  std::vector<layout::View>& views = scope.views;
  views.reserve(program.arrays.size());
  for (const graph::Ref& array : arrays) views.push_back(array.view);
  recording.analyze(scope);
  for (const auto& [id, dtype] : program.must_fit) {
    const PartBits bits = host.get(id);
    const Scalar number = read_element(std::as_bytes(std::span(bits)).data(), program[id].dtype);
    check_default_holds(program.name, number, dtype);
    encode_parts(program.name, number, dtype);
  }

  for (const ArrayInfo& info : std::span(program.arrays).subspan(arrays.size())) {
    layout::View& view = views[arrays.size()];
    ops::check_shape(program.name, view.shape);
    ops::check_dtype(program.name, info.dtype, device);
    if (info.home == ArrayInfo::Home::call) {
      arrays.push_back(graph::constant(view.shape, info.dtype, host.get(info.fill), device));
    } else if (info.home == ArrayInfo::Home::program) {
      arrays.push_back(recording.table(length(arrays), Device(device)).impl());
    } else {
      arrays.push_back(blank(view.shape, info.dtype));
    }
    view = arrays.back().view;
  }
  checks = graph::checks_of(arrays);
}

Machine KernelCall::machine() const {
  return {device.target().family, device.only_interprets(), runtime::Tape::running_on(device) == nullptr};
}

graph::Ref KernelCall::blank(const Shape& shape, DType dtype) const {
  return graph::stored(nullptr, 0, layout::element_count(shape), dtype, layout::View::row_major(shape), device);
}

graph::Ref KernelCall::filled(int64_t size, DType dtype, uint64_t bits) const {
  return graph::constant({std::max<int64_t>(size, 1)}, dtype, {bits, bits}, device);
}

graph::Ref KernelCall::cell(Id id) const {
  const auto found = cells.find(id);
  return found != cells.end() ? found->second : graph::constant({}, program[id].dtype, {}, device);
}

void KernelCall::set_total(Id total, const graph::Ref& leaves) {
  const Statement& statement = program[total];
  const uint64_t identity = identity_bits(statement);
  cells[total] = leaves.node != nullptr ? graph::reduce(*statement.reduction, {leaves}, statement.dtype, {1}, {})
                                        : graph::constant({}, statement.dtype, {identity, identity}, device);
}

std::vector<Array> launch(const Recording& recording, std::span<const detail::KernelArgument> arguments, int own_copies,
                          std::vector<Message>& messages) {
  require_stack();
  const platform::DefaultFloatMode float_mode;
  Narrator narrator(messages);
  for (double growth = 1;;) {
    narrator.begin_attempt();
    try {
      return Launcher(recording, arguments, growth, narrator).run(own_copies);
    } catch (const Journal::Full& full) {
      growth *= full.could_grow ? 16 : 0;
    } catch (const Narrator::Again&) {
      continue;
    }
  }
}

}  // namespace isobit::lang

std::vector<isobit::Array> isobit::detail::launch(const lang::Recording& recording,
                                                  std::span<const KernelArgument> arguments, int own_copies) {
  std::vector<lang::Message> messages;
  const auto print = [&] {
    for (const lang::Message& message : messages) {
      if (!message.is_failure) std::cout << message.text();
    }
  };
  std::vector<Array> results;
  try {
    results = lang::launch(recording, arguments, own_copies, messages);
  } catch (...) {
    print();
    throw;
  }
  print();
  return results;
}
