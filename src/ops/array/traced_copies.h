#pragma once

#include <span>
#include <vector>

#include "graph/op.h"
#include "isobit/array.h"

namespace isobit::ops {

/// The calls of `copy_to` in a function that is being traced on this thread. They write nothing: each replay makes them
/// after its launches.
class TracedCopies : Immovable {
 public:
  struct Copy {
    /// Its values are stored.
    graph::Write write;
    /// How many launches the function has made before it.
    int launches;
  };

  explicit TracedCopies(const runtime::Tape& tape);
  ~TracedCopies();

  /// Returns null outside a trace.
  static TracedCopies* running();

  /// It is called for each new array that depends on memory that is shared with other libraries.
  void note_reader(const Array& x);
  void add(std::span<const graph::Write> writes);

  std::vector<Copy> copies;

 private:
  void require_own_device(const graph::Node& node) const;

  const runtime::Tape& tape_;
  std::vector<Array::Version> readers_;
};

}  // namespace isobit::ops
