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

  /// Any other statement that gives or stores a tile.
  virtual void run(Id id) = 0;
  virtual Number item(Id tile) = 0;

  /// Called where control flow joins, and before any access to an array.
  virtual void join() {}
  virtual void before_access(Id /*access*/) {}
  /// Called where one group takes several programs, each of which sees the stores of those before it.
  virtual void between_programs() {}
};

std::unique_ptr<Tiles> cpu_tiles(Frame& frame, Arrays& arrays);
std::unique_ptr<Tiles> gpu_tiles(Frame& frame, Arrays& arrays);

/// Where a tile's load or store lies in its array.
class Window {
 public:
  Window(Frame& frame, Arrays& arrays, Id access);

  /// Each takes the first axes of the tile, or all. The test is absent where checks have proved it.
  ir::Value position(std::span<const ir::Value> at) const;
  ir::Value is_inside(std::span<const ir::Value> at) const;

  /// Along the last axis, the tile's indices in [first, end) are inside, if they are tested at all.
  ir::Value first() const { return firsts_.back(); }
  ir::Value end() const { return ends_.back(); }
  bool is_tested() const { return !firsts_.empty(); }
  ir::Value stride() const { return strides_.back(); }

  Id mask;
  /// The fill of a load, or the tile of a store.
  Id operand;

 private:
  ir::Value origin_;
  ir::Value has_row_;
  std::vector<ir::Value> strides_;
  std::vector<ir::Value> firsts_;
  std::vector<ir::Value> ends_;
};

inline block::DotRange range_of(const Program& program, const Statement& dot) {
  return {.order = {program[dot.operands[0]].dtype, dot.order}, .first = dot.integers[0], .count = dot.integers[1]};
}

inline Fields identity(ir::Builder& builder, const Statement& reduces, int lanes) {
  return fields_of(filled(builder, reduces.dtype, lanes, reduces.reduction->identity(part_dtype(reduces.dtype), 0)));
}

}  // namespace isobit::lang
