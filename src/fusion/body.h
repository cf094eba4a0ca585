#pragma once

#include <vector>

#include "block/loops.h"
#include "block/tile.h"
#include "fusion/schedule.h"

namespace isobit::fusion {

using block::divide;
using block::divide_up;
using block::fields_of;
using block::Site;
using ir::Value;
using math::Number;

/// A value for each term.
using TermValues = std::vector<Number>;
/// The partial results of a pass's reductions: the fields of each, one after another.
using Partials = block::Fields;

/// With a strategy, this is all that a fused kernel's code may depend on.
struct FusedKernel {
  /// How the launch passes a term's port, or its scalar as `offset`.
  struct TermArguments {
    int memory = -1;
    ir::Argument offset{};
    ir::ArgumentList strides{};
    ir::ArgumentList border_strides{};
    ir::Argument extent{};
  };

  Terms terms;
  Schedule schedule;
  ir::ArgumentList sizes{};
  SmallVector<TermArguments> by_term{};
  int mailbox = -1;
  bool is_gpu = false;
};

/// Builds the terms' arithmetic and memory accesses wherever a strategy asks for them.
class Body {
 public:
  Body(const FusedKernel& kernel, const runtime::Launch& launch);

  ir::Builder& builder() { return builder_; }
  const Terms& terms() const { return terms_; }
  const Schedule& schedule() const { return schedule_; }

  Value index(int64_t constant) { return builder_.constant({schedule_.index_dtype}, constant); }
  Value group() { return builder_.group_id(schedule_.index_dtype); }
  std::span<const Value> sizes() const { return sizes_; }
  Value size(int axis) const { return sizes_[axis]; }
  /// The product of the sizes of axes [first, last).
  Value size(int first, int last);
  /// One of the strategy's own arguments.
  Value index(ir::Argument which) { return builder_.argument(which, schedule_.index_dtype); }
  int mailbox() const { return mailbox_; }

  /// Extends `at` to `last` indices with those of a row-major position in the axes that it lacks.
  std::vector<Value> unravel(std::vector<Value> at, Value position, int last) const {
    return block::unravel(std::move(at), position, sizes().first(last));
  }
  /// The guard of a vector in a row that exists if `row_exists`, with `remaining` elements from its first lane on.
  Value guard(Value row_exists, Value remaining) const;

  /// The functions below work on the current pass, which is the first until another is begun.
  int pass_count() const { return length(needs_); }
  int pass() const { return pass_; }
  void begin_pass(int pass);
  /// Whether this pass ends in a reduction.
  bool has_results() const { return !combined_.empty(); }
  /// Whether an element term is used in this pass, and in a later one too.
  bool is_needed_again(int id) const;

  /// Adds to `values` the scalars, the results so far, and the missing loads, except those that go `across`.
  void load(TermValues& values, const Site& site);
  /// Adds the gathers, and what comes before them. Called after `load`.
  void gather(TermValues& values, const Site& site);
  /// Asks for the contiguous elements that the gathers will read at a site.
  void prefetch_gathered(const Site& site);
  /// Loads one port along another axis than the schedule's.
  Value load_along(const Term& term, const Site& site);
  /// Computes and stores the element terms that `values` lacks. Returns the leaves.
  Partials leaves(TermValues& values, const Site& site);
  /// Puts the identity in missing lanes.
  Partials masked(const Partials& leaves, const Site& site);
  Partials run(const Site& site);

  /// A seam is a place where a border's index enters or leaves its axis. This tells whether a vector of elements may
  /// lie across one.
  bool has_seams() const;
  /// Gives `visit` the number of elements from a site up to the next seam along the lanes' axis. Whatever it builds
  /// must keep to those, and then costs no more than without borders. It may be called for each of two branches.
  void up_to_seam(const Site& site, const std::function<void(Value room)>& visit);

  Partials identity(int lanes);
  block::Combine combiner() const;
  block::OrderSensitivity order() const;
  /// Computes the result terms, and stores them if `stores` is absent or holds. The site has the kept indices.
  void finish(const Partials& partials, Site site, Value segment, Value stores = {});

  /// These do the same in two steps, which different threads may take. Every later use of the reductions goes through
  /// term `id`. The first step stores nothing, and the second starts the loads of all its sites before it computes.
  Value finish_up_to(int id, const Partials& partials, Site site);
  void prefetch_up_to(int id, Site site);
  void finish_from(int id, std::span<const Value> values, std::vector<Site> sites);

  /// Computes and stores what follows a scan, from the partials of the prefixes at a site.
  void finish_scan(TermValues& values, const Partials& prefixes, const Site& site);
  bool has_carries() const;
  /// Visits the subtrees before a segment, from the last and smallest. The site has the kept indices.
  void for_each_carry(Site site, Value segment, const std::function<void(const Partials&)>& visit);

  struct PortValues {
    int memory;
    Value offset;
    std::vector<Value> strides;
    std::vector<Value> border_strides;
    Value extent;
  };
  const PortValues& port(const Term& term) const { return ports_[term.slot]; }

 private:
  /// A reduction or a scan, and where its fields lie among the partials.
  struct Combined {
    int term;
    int first;
    int end;

    Partials part_of(const Partials& partials) const { return {partials.begin() + first, partials.begin() + end}; }
  };

  /// How far borders move a port, and whether it then points to anything. A value that is absent means no change.
  struct Detour {
    Value distance;
    Value exists;
  };
  /// The same for a border's own index, with where that lay before this border moved it, unless it is known to lie
  /// within the axis.
  struct Crossing {
    Detour detour;
    Value index;
  };
  /// The vector at a site, along an axis.
  struct Lanes {
    const Site& site;
    int axis;
    int count;
  };

  int lanes_at(const Site& site, Stage stage) const {
    return site.lanes != 0 ? site.lanes : stage == Stage::element ? schedule_.lanes : schedule_.result_lanes;
  }
  int axis_of(Stage stage) const { return stage == Stage::element ? schedule_.axis : schedule_.kept_rank - 1; }
  ir::Address address(const Term& term, const Site& site, int axis, LaneStep step) const;
  void prefetch_after(const Term& term, ir::Address run, int lanes);
  Number read(const Term& term, const Site& site);
  Number read_from(const Term& term, const ir::Address& from, LaneStep step, int lanes);
  /// Where a port points in each lane.
  ir::Address lane_addresses(const Term& term, const Lanes& lanes);
  Number read_gathered(const Term& term, const Site& site, Value offset);
  void write(const Term& term, const Site& site, const Number& value);
  void evaluate(TermValues& values, int id, const Site& site);
  void find_needs();

  // These are in borders.cpp.
  LaneStep step_along(const Term& term, int axis) const;
  bool is_seamless(const Term& term, int axis) const;
  Detour detour(const Term& term, const Lanes& lanes);
  Crossing cross(const Term& border, const Lanes& lanes);
  Value room_before_seam(const Term& term, const Site& site, int axis);
  Value all_within(std::vector<Crossing>& crossings);
  Number read_bordered(const Term& term, const Site& site, int axis);
  Number read_unbroken(const Term& term, const Lanes& lanes);
  Number read_lane_by_lane(const Term& term, const Lanes& lanes);
  Number read_either_side(const Term& term, const Lanes& lanes, Value room);
  Number read_across_seams(const Term& term, const Lanes& lanes);

  const Terms& terms_;
  const Schedule& schedule_;
  ir::Builder builder_;
  std::vector<Value> sizes_;
  std::vector<PortValues> ports_;
  /// The scalars, and the results of the passes before this one.
  TermValues known_;
  SmallVector<int> passes_;
  /// By pass and term: the element terms that it uses, and the reductions that end it.
  std::vector<std::vector<bool>> needs_;
  int pass_ = 0;
  std::vector<Combined> combined_;
  int mailbox_;
  bool is_gpu_;
  /// By port, within `up_to_seam`.
  std::vector<Crossing> settled_;
};

}  // namespace isobit::fusion
