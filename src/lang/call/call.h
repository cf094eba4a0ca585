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

  /// Its launches are pending Ops. Otherwise they run now, on arrays that are the call's own or that have a journal.
  bool is_lazy = false;

  Machine machine() const;
  /// An array whose elements do not matter. It gets a buffer from the first launch that uses it.
  graph::Ref blank(const Shape& shape, DType dtype) const;
  graph::Ref filled(int64_t size, DType dtype, uint64_t bits = 0) const;
  /// That of a branch that was not taken holds 0.
  graph::Ref cell(lang::Id id) const;
  /// Gives a total its cell, from the leaves of its loop. With no node, the loop had no iterations.
  void set_total(lang::Id total, const graph::Ref& leaves);
};

/// An empty array is blank too.
inline bool is_blank(const graph::Ref& x) {
  return x.node->kind == graph::Node::Kind::stored && x.node->buffer == nullptr;
}

inline uint64_t identity_bits(const lang::Statement& total) {
  return total.reduction->identity(part_dtype(total.dtype), 0);
}

}  // namespace isobit::ops
