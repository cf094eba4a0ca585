#pragma once

#include "lang/lower/plan.h"

namespace isobit::lang {

/// What a launch passes in one of its words.
struct Word {
  enum class Source : std::uint8_t {
    host,    // part `axis` of host value `number`
    size,    // of `axis` of array `number`
    stride,  //
    offset,  //
    count,   // of the loop's `axis`
    chunk,
    capacity,  // of the log of array `number`
    threads,   // of the whole launch
    room,      // in the journal of array `number`
    fuel,      // the most trips of an iteration's loops, while it speculates
  };
  Source source;
  int number = 0;
  int axis = 0;

  bool operator==(const Word&) const = default;
};

/// What it passes in one of its buffers.
struct Port {
  enum class Source : std::uint8_t {
    array,
    cell,             // for statement `number`
    leaves,           // of total `number`, one for each group
    status,           // a uint64 that starts as 0, for a Fault
    cursors,          // for each iteration, an int64: where its next update goes in the log of array `number`
    positions,        // of the elements, in that log
    values,           // likewise
    gate,             // a uint64 that starts as 0, and takes the status's place while a launch speculates
    marks,            // for each element of array `number`, 0 or 1 more than the number of an iteration
    saved_positions,  // in the journal of array `number`: 1 more than an element's position, or 0 for an unused entry
    saved_values,     // likewise
  };
  Source source;
  int number = 0;
  bool is_written = false;
};

/// A failed check with its index, or a store that found its journal full.
struct Fault {
  static constexpr int index_bits = 48;
  /// An index beyond this is reported as this.
  static constexpr int64_t furthest = (int64_t{1} << (index_bits - 1)) - 1;

  explicit Fault(uint64_t status)
      : statement(static_cast<Id>(status >> index_bits) - 1),
        index(static_cast<int64_t>(status & low_bits(index_bits)) - furthest) {}

  Id statement;
  int64_t index;
};

struct Lowered {
  ir::Kernel kernel;
  std::vector<Word> words;
  std::vector<Port> ports;
  DType mark_dtype;
};

/// Throws a ValueError if the kernel is past a limit of the family's.
Lowered lower(const Program& program, const Phase& phase, const Variant& variant);

}  // namespace isobit::lang
