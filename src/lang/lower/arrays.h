#pragma once

#include <functional>
#include <map>
#include <optional>

#include "lang/lower/frame.h"

namespace isobit::lang {

/// The elements that one access of some lanes touches.
struct Reach {
  struct Scattered {
    /// One for each lane.
    ir::Value positions;
    ir::Value mask{};
  };

  int lanes = 1;
  /// If it exists, the lanes are evenly spaced from here, provided that `is_run` holds or is absent.
  ir::Value first{};
  ir::Value stride{};
  ir::Value guard{};
  ir::Value is_run{};
  bool is_aligned = false;
  /// The same elements, whatever their spacing. Not needed on a GPU for a contiguous run that always holds.
  std::function<Scattered()> scattered{};
};

/// A phase's accesses to its arrays, with the checks on them.
class Arrays {
 public:
  explicit Arrays(Frame& frame);

  ir::Value size(int array, int axis, DType dtype) { return frame_.word({Word::Source::size, array, axis}, dtype); }
  /// Absent where it is known to be 1.
  ir::Value stride(int array, int axis, DType dtype);
  ir::Value position(int array, std::span<const ir::Value> indices, DType dtype);
  /// For a position that all lanes share.
  DType scalar_dtype() const { return frame_.is_gpu() ? frame_.variant.index_dtype : int64; }

  Number load(Id access, const Reach& reach);
  /// Makes a store or an update. `value` is not called where the launch does not change the array.
  void change(Id access, const Reach& reach, const std::function<Number()>& value);
  /// Logs one in each iteration where `mask` holds or is absent.
  void log(Id access, ir::Value mask);
  void check(Id id, ir::Value mask);
  /// Called in each trip of a loop. Elements that an earlier iteration has yet to store could keep it going for ever,
  /// so a launch that speculates gives up after many.
  void burn_fuel(Id loop);

  /// Whether no check has failed in this thread. Absent if none can.
  ir::Value is_healthy() const { return failed_ ? !failed_->get() : ir::Value(); }
  /// The iteration's row-major number, in each lane.
  void set_iteration(ir::Value number);

 private:
  void visit(Id access, const Reach& reach, bool writes, const std::function<void(const ir::Address&)>& move);
  Number fetch(Id access, const Reach& reach);
  /// The positions and the mask, with `lanes` lanes or more, and none on after a failure.
  Reach::Scattered each_lane(const Reach& reach, int lanes = 1);
  void watch(Id access, const Reach& reach);
  void save(Id access, const Reach& reach);
  /// Unless the thread `stops`, it goes on as the others of its group do.
  void report(Id id, ir::Value is_faulty, ir::Value index, bool stops = true);

  Frame& frame_;
  const Role& role_;
  std::optional<ir::Variable> failed_;
  std::optional<ir::Variable> fuel_;
  /// By array, how many entries of its journal this thread has used.
  std::map<int, ir::Variable> saved_;
  ir::Value iteration_;
};

}  // namespace isobit::lang
