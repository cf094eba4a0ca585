#pragma once

#include <map>

#include "lang/lower/local_arrays.h"
#include "lang/lower/tiles.h"
#include "lang/lower/visits.h"

namespace isobit::lang {

/// Some iterations of a parallel loop, one in each lane.
struct Iterations {
  /// The counter along each axis. It is a scalar where the lanes agree.
  std::vector<ir::Value> at;
  /// The lanes go up by one from `at.back()`, which is then a scalar.
  bool is_ramp = false;
  /// The lanes that exist are the first `count`, or those in `mask`. There is at least one.
  ir::Value count{};
  ir::Value mask{};
};

/// Lowers a phase's control flow. Where the lanes may diverge, they all take both ways, and a mask says which count.
class ControlFlow {
 public:
  /// `tiles` is null unless the phase is a grid of programs.
  ControlFlow(Frame& frame, Arrays& arrays, Tiles* tiles);

  /// Returns the iterations' leaf for each total of the phase.
  std::vector<Fields> run_iterations(const Iterations& iterations);
  void run_serial_phase() { block(frame_.phase.first, frame_.phase.last); }

 private:
  struct Loop {
    std::vector<ir::Value> counters;
    /// The lanes that have not left the loop, and those that have not left this trip.
    ir::Variable is_in_loop;
    ir::Variable is_in_trip;
  };
  struct Local {
    block::FieldsVariable fields;
    /// The mask under which it was declared. A write under that mask need not keep any lane's old value.
    ir::Id mask;
  };

  Tiles& tiles() const;
  int lanes_of(Id id) const { return varies_[id] ? lanes_ : 1; }
  /// The result is absent if all lanes are on.
  ir::Value lanes_on();
  /// Picks the one thread that stores a program's numbers. The result is absent if each thread has numbers of its own.
  ir::Value storing_thread();

  void block(Id first, Id last);
  void run(Id id);
  void compute(Id id);
  void under(ir::Value condition, const std::function<void()>& body, bool may_skip = true);
  Loop& open_loop(Id id);
  void inner_loop(Id id);
  /// The checks on a short loop's own index, where a CPU runs it on scalars.
  std::vector<Id> checks_of_index(Id loop) const;
  void check_ahead(Id loop, std::span<const Id> checks);
  void unroll(Id id, int axis);
  void serial_loop(Id id, int axis);
  void branch(Id id);
  void jump(Id id);
  void index(Id id);

  void declare(Id place, Id here);
  void write(Id place, Id value);
  void read(Id place, Id result);
  void accumulate(const Statement& statement);
  void scatter(Id id);
  void access(Id id);

  Frame& frame_;
  const Program& program_;
  Arrays& arrays_;
  Visits visits_;
  Tiles* tiles_;
  int lanes_;
  LocalArrays local_arrays_{frame_, lanes_};
  /// See find_varying.
  std::vector<bool> varies_;
  /// For a load or a check, whether it was made before a loop around it.
  std::vector<bool> is_hoisted_;
  Iterations iterations_;
  ir::Value mask_;
  std::map<Id, Loop> loops_;
  std::map<Id, Local> places_;
};

}  // namespace isobit::lang
