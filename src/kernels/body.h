#pragma once

#include <vector>

#include "kernels/schedule.h"
#include "tile/loops.h"

namespace isobit::kernels {

using ir::Value;
using math::Number;
using tile::divide;
using tile::divide_up;
using tile::Site;

/// A value for each term of the program.
using TermValues = std::vector<Number>;
/// A value for each reduction of the program, and two for one of complex numbers.
using Totals = tile::Fields;

/// The words of a launch, in the order that `Body` reads them.
std::vector<uint64_t> launch_words(const Problem& problem, const SmallVector<int64_t>& parameters);

/// Builds a program's arithmetic and memory accesses wherever a strategy asks for them.
class Body {
 public:
  Body(const Program& program, const Schedule& schedule);

  ir::Builder& builder() { return builder_; }
  const Program& program() const { return program_; }
  const Schedule& schedule() const { return schedule_; }

  Value index(int64_t constant) { return builder_.constant({schedule_.index_dtype}, constant); }
  Value group() { return builder_.group_id(schedule_.index_dtype); }
  std::span<const Value> sizes() const { return sizes_; }
  Value size(int axis) const { return sizes_[axis]; }
  /// The product of the sizes of axes [first, last).
  Value size(int first, int last);
  /// One of Choice::parameters.
  Value parameter(int number) { return builder_.argument(first_parameter_ + number, schedule_.index_dtype); }

  /// Extends `at` to `last` indices with those of a row-major position in the axes that it lacks.
  std::vector<Value> unravel(std::vector<Value> at, Value position, int last) const {
    return tile::unravel(std::move(at), position, sizes().first(last));
  }
  /// The guard of a vector in a row that exists if `row_exists`, with `remaining` elements from its first lane on.
  Value guard(Value row_exists, Value remaining) const;

  /// Loads the element terms, but for those with Step::across.
  TermValues load(const Site& site);
  /// Loads one port along another axis than the schedule's.
  Value load_along(const Term& term, const Site& site);
  /// Computes and stores the other element terms. Returns the reductions' leaves, the identity in missing lanes.
  Totals compute(TermValues values, const Site& site);
  Totals run(const Site& site) { return compute(load(site), site); }

  Totals identity(int lanes);
  tile::Combine combiner() const;
  /// Computes and stores the result terms. The site has the kept indices.
  void finish(const Totals& totals, Site site, Value segment);

 private:
  struct PortWords {
    int memory;
    Value offset;
    std::vector<Value> strides;
  };

  /// One of the totals.
  struct Field {
    int term;
    Value Number::* part;
  };

  int lanes_at(const Site& site, Stage stage) const {
    return site.lanes != 0 ? site.lanes : stage == Stage::element ? schedule_.lanes : schedule_.result_lanes;
  }
  int axis_of(Stage stage) const { return stage == Stage::element ? schedule_.axis : schedule_.kept_rank - 1; }
  ir::Address address(const Term& term, const Site& site, int axis, Step step) const;
  Number read(const Term& term, const Site& site);
  void write(const Term& term, const Site& site, const Number& value);
  void evaluate(TermValues& values, const Site& site, Stage stage);

  const Program& program_;
  const Schedule& schedule_;
  ir::Builder builder_;
  std::vector<Value> sizes_;
  std::vector<PortWords> ports_;
  TermValues scalars_;
  std::vector<Field> fields_;
  int first_parameter_ = 0;
};

}  // namespace isobit::kernels
