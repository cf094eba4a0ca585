#pragma once

#include <functional>
#include <map>
#include <optional>

#include "lang/lower/deferred.h"
#include "lang/lower/log_writer.h"

namespace isobit::lang {

/// The elements that one access of some lanes touches.
struct Footprint {
  struct Scattered {
    /// It has a position for each lane.
    ir::Value positions;
    ir::Value mask{};
  };

  int lanes = 1;
  /// If `first` exists, the lanes are evenly spaced from there, provided that `is_ramp` holds or is absent.
  ir::Value first{};
  ir::Value stride{};
  ir::Value guard{};
  ir::Value is_ramp{};
  bool is_aligned = false;
  /// Gives the same elements lane by lane. A GPU does not need it for lanes that are always contiguous.
  std::function<Scattered()> scattered{};
};

/// A phase's accesses to its arrays, with the checks on them.
class Arrays {
 public:
  explicit Arrays(Frame& frame);

  ir::Value size(int array, int axis, DType dtype) { return frame_.argument({ArgumentKind::size, array, axis}, dtype); }
  /// The result is absent where the stride is known to be 1.
  ir::Value stride(int array, int axis, DType dtype);
  ir::Value position(int array, std::span<const ir::Value> indices, DType dtype);
  /// The dtype of a position that all lanes share.
  DType scalar_dtype() const { return frame_.is_gpu() ? frame_.variant.index_dtype : int64; }

  Number load(Id access, const Footprint& footprint);
  /// Makes a store or an update. `value` is not called where the launch does not change the array.
  void change(Id access, const Footprint& footprint, const std::function<Number()>& value);
  /// Logs or defers a store or an update, in each iteration where `mask` holds or is absent.
  void log(Id access, ir::Value mask);
  /// The result is null unless the launch logs its changes to the array.
  LogWriter* log_of(int array) { return logs_.contains(array) ? &logs_.at(array) : nullptr; }
  /// These go around the iterations whose number was set last. `exist` has their lanes, and `stores` picks the thread
  /// that stores for them. On a CPU the lanes are the first `count`. Each may be absent.
  void begin_iterations(ir::Value exist);
  void end_iterations(ir::Value stores, ir::Value count);
  /// Gives the int32 of a float's cast to an index; see Note::checked_by.
  ir::Value cast_to_index(Id cast, ir::Value mask);
  void check(Id id, ir::Value mask);
  /// Makes a print or a stop. Some lane must be on.
  void message(Id id);
  /// It is called in each trip of a loop. A launch that speculates gives up after many trips, because an element that
  /// an earlier iteration has yet to store could keep the loop going for ever. So does a parallel launch that can stop,
  /// because an earlier iteration may have done so.
  void burn_fuel(Id loop);

  /// Whether no check has failed in this thread. The result is absent if a thread that fails does not go on.
  ir::Value is_healthy() const { return failed_ ? !failed_->get() : ir::Value(); }
  /// Sets the row-major number of the iteration in each lane.
  void set_iteration(ir::Value number);
  ir::Value iteration() const { return iteration_; }

 private:
  void visit(Id access, const Footprint& footprint, bool writes, const std::function<void(const ir::Address&)>& move);
  Number fetch(Id access, const Footprint& footprint);
  /// Gives the positions and the mask with at least `lanes` lanes. After a failure, all lanes are off.
  Footprint::Scattered each_lane(const Footprint& footprint, int lanes = 1);
  void watch(Id access, const Footprint& footprint);
  void save(Id access, const Footprint& footprint);
  /// Reports a fault at `index + shift`. Unless `stops` is set, the thread then goes on like the others of its group.
  void report(Id id, ir::Value is_faulty, ir::Value index, bool stops = true, int shift = 0);

  Frame& frame_;
  const Role& role_;
  std::optional<ir::Variable> failed_;
  std::optional<ir::Variable> fuel_;
  /// For each array, how many entries of its journal this thread has used.
  std::map<int, ir::Variable> saved_;
  std::map<int, LogWriter> logs_;
  std::map<int, DeferredChanges> deferred_;
  ir::Value iteration_;
};

/// Where a tile's load or store lies in its array.
class TileWindow {
 public:
  TileWindow(Frame& frame, Arrays& arrays, Id access);

  /// `at` has an index for the tile's first axes, or for all. `is_inside` is absent where checks have proved it.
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

}  // namespace isobit::lang
