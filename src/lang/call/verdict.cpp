#include "lang/call/verdict.h"

#include <utility>

#include "base/check.h"
#include "graph/evaluate.h"
#include "lang/call/journal.h"

namespace isobit::lang {

bool can_heed_status(const Program& program, const Phase& phase) {
  const Statement& first = program[phase.first];
  return first.kind != Kind::parallel || (first.slot == 0 && first.end == phase.last);
}

std::optional<Fault> read_status(KernelCall& call) {
  const uint64_t status = std::exchange(call.may_have_failed, false) ? graph::read<uint64_t>(call.status) : 0;
  return status != 0 ? std::optional(Fault(status)) : std::nullopt;
}

void raise_fault(const KernelCall& call, const Fault& fault) {
  call.checks.require_passed();
  // An expansion keeps the numbers of the statements.
  const Program& program = call.program;
  const Statement& statement = program[fault.statement];
  if (statement.changes_array()) throw Journal::Full(true);
  invariant(statement.kind == Kind::check, "{}: a launch has stopped where its narration did not", program.name);
  fail<IndexError>("{}: index {}{} is out of range for axis {} of {}, which has size {}; no array has changed{}",
                   program.name, fault.index, std::abs(fault.index) == Fault::furthest ? " or beyond" : "",
                   statement.axis, program.arrays[statement.slot].name,
                   call.scope.views[statement.slot].shape[statement.axis],
                   statement.location > 0 ? "\n  at " + program.locations[statement.location] : "");
}

}  // namespace isobit::lang
