#pragma once

#include <memory>

#include "block/chains.h"
#include "lang/lower/arrays.h"

namespace isobit::lang {

/// Lowers a phase's statements on tiles, for one family.
class Tiles {
 public:
  virtual ~Tiles() = default;

  /// Makes a place for a variable or an escape, at the statement `here`.
  virtual void declare(Id place, Id here) = 0;
  virtual void write(Id place, Id tile) = 0;
  virtual void read(Id place, Id result) = 0;

  /// Lowers any other statement that gives or stores a tile.
  virtual void run(Id id) = 0;
  /// Writes the elements of a scatter to its array's log.
  virtual void log(Id scatter, LogWriter& log) = 0;
  virtual Number item(Id tile) = 0;
  /// Lowers a whole serial loop, if it has a better way than statement by statement.
  virtual bool run_loop(Id /*loop*/) { return false; }

  /// These are called where control flow joins, and before any access to an array.
  virtual void join() {}
  virtual void before_access(Id /*access*/) {}
  /// This is called where one group takes several programs, each of which sees the stores of those before it.
  virtual void between_programs() {}
};

std::unique_ptr<Tiles> cpu_tiles(Frame& frame, Arrays& arrays);
std::unique_ptr<Tiles> gpu_tiles(Frame& frame, Arrays& arrays);

inline block::DotRange range_of(const Program& program, const Statement& dot) {
  return {.order = {program[dot.operands[0]].dtype, dot.order}, .first = dot.integers[0], .count = dot.integers[1]};
}

/// The row-major position in a tile of the element that a `take` picks. `at` has the indices of the result's element.
inline ir::Value taken_position(const Statement& take, const Shape& source, std::span<const ir::Value> at,
                                ir::Value pick) {
  // An index that is out of range has failed its check, and must only stay inside the tile.
  ir::Value position = (convert(pick, int32) & (source[take.axis] - 1)) << layout::first_bit(source, take.axis);
  for (int axis = 0; axis < length(source); ++axis) {
    if (axis != take.axis && source[axis] > 1)
      position = position + (convert(at[axis], int32) << layout::first_bit(source, axis));
  }
  return position;
}

inline Fields identity(ir::Builder& builder, const Statement& reduces, int lanes) {
  return fields_of(filled(builder, reduces.dtype, lanes, reduces.reduction->identity(part_dtype(reduces.dtype), 0)));
}

}  // namespace isobit::lang
