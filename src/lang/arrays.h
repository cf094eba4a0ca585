#pragma once

#include <functional>
#include <optional>

#include "lang/frame.h"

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
  /// The same elements, whatever their spacing. Not needed on a GPU for a run that always holds.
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
  void store(Id access, const Reach& reach, const Number& value);
  /// Logs an update in each iteration where `mask` holds or is absent.
  void scatter(Id id, ir::Value mask);
  void check(Id id, ir::Value mask);

  /// Whether no check has failed in this thread. Absent if none can.
  ir::Value is_healthy() const { return failed_ ? !failed_->get() : ir::Value(); }
  /// The iteration's row-major number, in each lane.
  void set_iteration(ir::Value number) { iteration_ = number; }

 private:
  void visit(Id access, const Reach& reach, const std::function<void(const ir::Address&)>& move);
  void watch(Id access, const Reach& reach);
  void report(Id id, ir::Value is_faulty, ir::Value index);

  Frame& frame_;
  std::vector<bool> is_watched_;
  std::optional<ir::Variable> failed_;
  ir::Value iteration_;
};

}  // namespace isobit::lang
