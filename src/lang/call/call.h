#pragma once

#include "lang/call/schedule.h"
#include "ops/arguments.h"

namespace isobit::lang {

struct Narrator;

/// One call of a user's kernel.
struct KernelCall {
  /// Checks the arguments, and computes the host's values.
  KernelCall(const Recording& recording, std::span<const detail::KernelArgument> arguments);

  const Program& program;
  runtime::Device& device;
  CallScope scope;
  /// The current values of the program's arrays, followed by the arrays of the expansions that are running.
  std::vector<graph::Ref> arrays;
  /// Whatever the kernel gives may depend on any of its arrays.
  graph::Checks checks;
  /// The values that one phase passes to later ones, by statement.
  std::map<Id, graph::Ref> cells;
  /// See verdict.h. It has no node until a launch needs it.
  graph::Ref status{};
  /// A launch has had the status since the host last read it.
  bool may_have_failed = false;

  /// If set, the launches are pending Ops. Otherwise they run now, on private arrays or on ones that have a journal.
  bool is_lazy = false;
  /// It is null for a call that is only explained.
  Narrator* narrator = nullptr;

  Machine machine() const;
  /// An array whose elements do not matter. It gets a buffer from the first launch that uses it.
  graph::Ref blank(const Shape& shape, DType dtype) const;
  graph::Ref filled(int64_t size, DType dtype, uint64_t bits = 0) const;
  /// The cell of a branch that was not taken holds 0.
  graph::Ref cell(Id id) const;
  /// Gives a total its cell, from the leaves of its loop. `leaves` has no node if the loop had no iterations.
  void set_total(Id total, const graph::Ref& leaves);
};

class Journal;
/// Makes the launches of one run of a phase that is not expanded. Each is one Op.
void launch_phase(KernelCall& call, Journal& journal, const CallScope& scope, const Phase& phase,
                  const PhaseSchedule& schedule);

/// An empty array is blank too.
inline bool is_blank(const graph::Ref& x) {
  return x.node->kind == graph::Node::Kind::stored && x.node->buffer == nullptr;
}

inline uint64_t identity_bits(const Statement& total) { return total.reduction->identity(part_dtype(total.dtype), 0); }

}  // namespace isobit::lang
