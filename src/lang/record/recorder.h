#pragma once

#include <map>
#include <set>
#include <tuple>

#include "base/check.h"
#include "isobit/tile.h"
#include "lang/program.h"

namespace isobit::lang {

/// What a Variable stands for. Code at the top level is cut into launches, so a variable there has no lasting place.
/// It is a plain value, and gets a place for the length of each serial region.
struct VariableState {
  int number;
  Id region;
  Id value;
  Id place = none;
  bool is_written = false;
  /// These two say how the current parallel loop has used it.
  bool is_read = false;
  const math::Reduction* reduction = nullptr;
};

/// An element's `+=` in the current parallel loop.
struct ElementUpdate {
  Id load;
  Id store;
  /// It has the array's dtype.
  Id addend;
};

/// Collects the statements that the calling thread's kernel body makes, for as long as it lives.
class Recorder : Immovable {
 public:
  explicit Recorder(std::string name);
  ~Recorder();

  /// Throws if no kernel is being recorded.
  static Recorder& current();

  Program& program() { return program_; }
  Program finish();

  /// Reuses an equal statement that has no effect, if one is in scope.
  Value append(Statement statement);
  Handle handle(int number) const { return {serial_, number}; }
  /// Throws if the handle is another recording's.
  int number(Handle handle) const;
  /// Throws if the value is out of scope.
  Id id(const Value& value) const;
  bool is_open(Id region) const { return region == none || program_[region].end == none; }

  /// Records a region, and returns the statement that opens it.
  Id region(Statement opener, const Block& body);
  Id innermost() const { return innermost_; }
  /// The parallel loop being recorded, or none.
  Id parallel_loop() const;

  /// The shape of each argument of the call that is being recorded. Only `fixed_size` may look at them.
  std::vector<Shape> shapes;
  std::vector<VariableState> variables;
  std::vector<ElementUpdate> updates;
  /// Loops at the top level that carry a variable or break, by their numbers. They are plain serial loops. Only the end
  /// of its body may show that a loop is one, and then the kernel must be recorded again.
  std::set<int> ordered_loops;
  int top_loops = 0;
  /// The threads of the current grid of programs.
  tile::Threads threads;
  int location = 0;

 private:
  using Key = std::tuple<Kind, DType, bool, std::vector<Id>, int, int, const void*, PartBits, Shape, Shape>;

  Program program_;
  uint64_t serial_;
  Recorder* outer_;
  Id innermost_ = none;
  std::map<Key, Id> known_;
};

// Shorthands on the current recorder.
inline Id id_of(const Value& value) { return Recorder::current().id(value); }
inline Value value_of(Id id) { return Value(Recorder::current().handle(id)); }
inline Value append(Statement statement) { return Recorder::current().append(std::move(statement)); }
/// Returns a copy, since appending moves the statements.
inline Statement statement_of(const Value& value) { return Recorder::current().program()[id_of(value)]; }
std::vector<Id> ids_of(const std::vector<Value>& values);

/// A statement of the same dtype and layout as `model`.
Statement like(const Value& model, Kind kind, std::vector<Id> operands);
/// Returns the value if it is a literal that fits in int64.
std::optional<int64_t> literal_integer(const Value& value);
/// Gives a weak value the dtype that it has alone. Any other value is unchanged.
Value settled(const Value& value);
/// Casts an integer to int64, and refuses anything else, such as a tile.
Value as_index(std::string_view op, const Value& value);
/// Records an op whose operands already have their dtypes. Tiles are broadcast.
Value apply_as(const math::ElementwiseOp& op, std::vector<Value> operands, DType dtype, bool is_weak = false);

/// The layout that a new tile gets: the one named, after the verifier's checks, or the usual one.
layout::Placement choose_placement(std::string_view op, const Shape& shape, DType dtype,
                                   const tile::MaybeLayout& named = {});
/// See Kind::view.
Value view_of(const Value& source, const Shape& shape, const Axes& axes);
/// Decides which `+=` of a parallel loop that has just ended follow the rules of a scatter.
void settle_updates(Id loop);

}  // namespace isobit::lang
