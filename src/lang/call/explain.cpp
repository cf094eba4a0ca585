#include "base/platform.h"
#include "base/threads.h"
#include "emit/emit.h"
#include "lang/analyze/rewrite.h"
#include "lang/call/narration.h"
#include "runtime/registry.h"

// What a call of a user's kernel would do, in words or as source.
namespace isobit::lang {
namespace {

/// Gives "line 7: for i in range(n):", or nothing for a C++ kernel, which has no lines.
std::string_view line_of(const Program& program, Id id) {
  const std::string_view location = program.locations[program[id].location];
  const std::size_t comma = location.find(", line ");
  return comma == std::string_view::npos ? location : location.substr(comma + 2);
}

std::string at_line(const Program& program, Id id) {
  const std::string_view line = line_of(program, id);
  return line.empty() ? "" : fmt::format(" at {}", line.substr(0, line.find(':')));
}

/// An array that the kernel makes is named by its whole location, which would break a sentence up.
std::string short_name(const Program& program, int array) {
  const std::string& name = program.arrays[array].name;
  const std::size_t comma = name.find(", line ");
  return comma == std::string::npos ? name
                                    : "the array from" + name.substr(comma + 1, name.find(':', comma) - comma - 1);
}

std::string names_of(const Program& program, const std::vector<int>& arrays) {
  std::string names;
  for (const int array : arrays) names += (names.empty() ? "" : " and ") + short_name(program, array);
  return names;
}

/// Why a loop's iterations cannot all run at once.
std::string dependence_in(const Program& program, const std::vector<Conflict>& conflicts) {
  if (conflicts.empty()) return "it has one iteration, or its length is not known before it runs";
  const auto plain = std::ranges::find(conflicts, true, &Conflict::is_plain);
  const Conflict& conflict = plain != conflicts.end() ? *plain : conflicts[0];
  return fmt::format("an iteration {} {}{} what another changes in {}{}", conflict.is_plain ? "will" : "may",
                     program[conflict.other].changes_array() ? "change" : "read", at_line(program, conflict.other),
                     short_name(program, conflict.array), at_line(program, conflict.change));
}

/// Why a loop keeps its order, if it is serial or is only a part of its phase.
std::string why_serial(const Program& program, const Phase& phase, Id loop) {
  if (program[loop].operands.empty()) return "it is a while loop";
  if (const Id jump = program.break_of(loop); jump != none) return "it can break" + at_line(program, jump);
  for (Id id = loop; id < program[loop].end; ++id) {
    const Statement& write = program[id];
    if (write.kind == Kind::write && write.operands[0] < loop) {
      return fmt::format("it carries {} from one iteration to the next",
                         program.variable_names[program[write.operands[0]].slot]);
    }
  }
  return program.loop_of(loop) >= phase.first
             ? "it has no launch of its own, so the thread of the loop around it runs it"
             : "it lies in code that is quicker on one thread";
}

std::string how_it_runs(const Program& program, const Phase& phase, const PhaseSchedule& schedule) {
  const std::string reason = program[phase.first].kind == Kind::parallel ? dependence_in(program, schedule.conflicts)
                                                                         : why_serial(program, phase, phase.first);
  std::string logs;
  if (!schedule.logged.empty())
    logs =
        fmt::format(" Its changes to {} are logged, and made in order after it.", names_of(program, schedule.logged));
  const std::string scans = fmt::format("a rehearsal and a scan give each iteration what it would find in {}.",
                                        names_of(program, schedule.scanned));
  if (!schedule.scanned.empty() && schedule.order == LoopOrder::checked) logs += " Before that, " + scans;
  switch (schedule.order) {
    case LoopOrder::parallel:
      if (!schedule.scanned.empty()) return "parallel, with a scan: " + scans + logs;
      if (schedule.logged.empty()) return "parallel: no iteration touches an element that another changes.";
      return fmt::format(
          "parallel, with a log: several iterations may change one element of {}, and none uses its value.{}",
          names_of(program, schedule.logged), logs);
    case LoopOrder::checked:
      return fmt::format("checked: only a run shows whether iterations meet in {}. {}{}",
                         names_of(program, schedule.watched),
                         "The loop is parallel if a rehearsal finds that none do, and else serial.", logs);
    case LoopOrder::serial: {
      const bool is_plain = schedule.conflicts.empty() || std::ranges::any_of(schedule.conflicts, &Conflict::is_plain);
      return fmt::format("serial: {}{}.{}", reason,
                         is_plain ? "" : ", and one thread is the quickest way to keep the order", logs);
    }
    default: return fmt::format("serial: {}. The loops inside it have launches of their own.", reason);
  }
}

void describe_loop(std::string& text, const Program& program, Id loop, const std::string& how) {
  std::string indent;
  for (Id outer = program.loop_of(loop); outer != none; outer = program.loop_of(outer)) indent += "  ";
  const auto number = std::count_if(program.code.begin(), program.code.begin() + loop + 1,
                                    [](const Statement& statement) { return statement.is_loop(); });
  const std::string_view line = line_of(program, loop);
  text +=
      fmt::format("{0}{1}\n{0}  {2}\n", indent, line.empty() ? fmt::format("loop {}", number) : std::string(line), how);
}

std::string describe(const KernelCall& call) {
  std::string text;
  survey(call.scope, call.machine(), [&](const CallScope& scope, const Phase& phase, const PhaseSchedule& schedule) {
    const Program& program = scope.program;
    const Id region = region_of(program, phase);
    if (region != none && program[region].is_loop())
      describe_loop(text, program, region, how_it_runs(program, phase, schedule));
    for (Id id = phase.first; schedule.order != LoopOrder::expanded && id < phase.last; ++id) {
      if (program[id].is_loop() && id != region)
        describe_loop(text, program, id, fmt::format("serial: {}.", why_serial(program, phase, id)));
    }
  });
  return text.empty() ? call.program.name + " has no loop to run.\n" : text;
}

std::string source_of(KernelCall call, std::string_view target) {
  const Target model = target == "ir" ? call.device.target() : runtime::typical_target(target);
  for (int number = 0; number < length(call.arrays); ++number) {
    layout::View& view = call.scope.views[number];
    if (call.program.arrays[number].is_written) view = layout::View::row_major(view.shape);
  }
  std::vector<ir::Kernel> built;
  const Machine machine = target == "ir" ? call.machine() : Machine{model.family, false, true};
  survey(call.scope, machine, [&](const CallScope& scope, const Phase& phase, const PhaseSchedule& schedule) {
    if (schedule.order == LoopOrder::expanded || layout::element_count(schedule.counts) == 0) return;
    std::vector<Role> roles = schedule.roles(scope, phase);
    if (may_print(scope, phase)) roles.insert(roles.begin(), narrating_role(scope, phase));
    for (const Role& role : roles) {
      const Variant variant = choose_dispatch(scope, phase, schedule.counts, model, role).variant;
      built.push_back(scope.recording.lower(phase, variant).kernel);
    }
  });
  return emit::source(std::move(built), target == "ir" ? std::nullopt : std::optional(model));
}

}  // namespace
}  // namespace isobit::lang

std::string isobit::detail::explain(const lang::Recording& recording, std::span<const KernelArgument> arguments) {
  require_stack();
  const platform::DefaultFloatMode float_mode;
  return lang::describe({recording, arguments});
}

std::string isobit::detail::source(const lang::Recording& recording, std::span<const KernelArgument> arguments,
                                   std::string_view target) {
  require_stack();
  const platform::DefaultFloatMode float_mode;
  return lang::source_of({recording, arguments}, target);
}
