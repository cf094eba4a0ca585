#pragma once

#include "lang/call/schedule.h"
#include "ops/arguments.h"

namespace isobit::ops {

/// One call of a user's kernel.
struct KernelCall {
  /// Checks the arguments, and computes the host's values.
  KernelCall(const Recording& recording, std::span<const detail::KernelArgument> arguments);

  const lang::Program& program;
  runtime::Device& device;
  Scope scope;
  /// The program's, with the values that they start with, and after them those of the expansions that are running.
  std::vector<graph::Ref> arrays;
  /// Whatever the kernel gives may depend on any of its arrays.
  graph::Checks checks;
  /// By statement; see lang::Phase.
  std::map<lang::Id, graph::Ref> cells;

  Machine machine() const;

  /// Row-major, with a buffer even if it has no elements.
  graph::Ref fresh(const Shape& shape, DType dtype) const;
  graph::Ref filled(int64_t size, DType dtype, uint64_t bits = 0) const;
  /// That of a branch that was not taken holds 0.
  graph::Ref cell(lang::Id id) const;
  /// Gives a total its cell, from the leaves of its loop. With no node, the loop had no iterations.
  void set_total(lang::Id total, const graph::Ref& leaves);
};

inline uint64_t identity_bits(const lang::Statement& total) {
  return total.reduction->identity(part_dtype(total.dtype), 0);
}

}  // namespace isobit::ops
