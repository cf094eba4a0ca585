#include "lang/analyze/lanes.h"

#include "lang/analyze/estimate.h"
#include "lang/analyze/inner_loops.h"

namespace isobit::lang {
namespace {

/// Estimates one iteration both ways, in instructions on scalars.
class VectorCosts {
 public:
  VectorCosts(const Program& program, const Phase& phase, const Role& role, std::span<const Note> notes, int lanes)
      : program_(program),
        phase_(phase),
        role_(role),
        notes_(notes),
        is_live_(find_live(program, phase, notes, role).is_live),
        varies_(find_varying(program, phase.first, role, false)),
        lanes_(lanes) {
    // One vector of 64 bits halves all those of the kernel.
    for (Id id = phase.first; id < phase.last; ++id) {
      if (is_live_[id] && varies_[id] && is_wide(id)) lanes_ = lanes / 2;
    }
    add(phase.first + 1, program[phase.first].end, 1, 1);
  }

  double scalar = 0;
  double vector = 0;

 private:
  /// A core runs about twice as many instructions on scalars at once.
  static constexpr double vector_instruction = 1.75;
  static constexpr double lane_load = 4;
  static constexpr double lane_store = 7;
  static constexpr double deferred_change = 7;
  static constexpr double mispredictions = 8;
  /// Lanes that have left a loop wait for the others.
  static constexpr double idling = 1.3;
  static constexpr int usual_trips = 16;

  bool is_wide(Id id) const { return itemsize(part_dtype(program_[id].dtype)) == 8 && !notes_[id].is_narrow; }

  /// Whether an index probably goes up by one from lane to lane.
  bool is_ramp(Id id) const {
    const Statement& statement = program_[id];
    if (statement.kind == Kind::index) return statement.region == phase_.first;
    const bool keeps = statement.is("add") || statement.is("subtract") || statement.is("minimum") ||
                       statement.is("maximum") || statement.is("remainder");
    if (!keeps || varies_[statement.operands[0]] == varies_[statement.operands[1]]) return false;
    return is_ramp(statement.operands[varies_[statement.operands[0]] ? 0 : 1]);
  }

  double of_access(Id id) const {
    const Statement& statement = program_[id];
    const std::span<const Id> indices = program_.indices(statement);
    const auto varying = std::ranges::count_if(indices, [&](Id index) { return varies_[index]; });
    const bool is_logged = role_.logs(statement.slot) || role_.watches(statement.slot);
    if (!is_logged && varying == 1 && varies_[indices.back()] && is_ramp(indices.back()))
      return vector_instruction / lanes_;
    return (statement.stores() ? 0 : lane_load) + (statement.changes_array() ? lane_store : 0);
  }

  double of_local_access(Id id) const {
    const Statement& statement = program_[id];
    const auto indices = std::span(statement.operands).subspan(1, program_.arrays[statement.slot].rank);
    if (std::ranges::none_of(indices, [&](Id index) { return varies_[index]; })) return 2 * vector_instruction / lanes_;
    return lane_load + (statement.kind == Kind::store_local ? lane_store : 0);
  }

  /// Vector units divide no integers, and do little with those of 64 bits.
  bool goes_by_lanes(Id id) const {
    const Statement& statement = program_[id];
    if (statement.dtype != int64 || notes_[id].wraps_once) return false;
    return statement.is("floor_divide") || statement.is("remainder") ||
           (is_wide(id) && is_float(program_[statement.operands[0]].dtype));
  }

  /// Gives the two costs of a statement that opens no region.
  std::pair<double, double> of(Id id) const {
    const Statement& statement = program_[id];
    const double share = vector_instruction / lanes_;
    const double own = statement.accesses()            ? (statement.kind == Kind::update ? 5 : 2)
                       : statement.kind == Kind::check ? 1
                                                       : cost_of(statement);
    if (statement.changes_array() && role_.defers(statement.slot)) return {own, deferred_change};
    if (!varies_[id]) return {own, own / lanes_};
    if (statement.accesses()) return {own, of_access(id)};
    if (statement.kind == Kind::load_local || statement.kind == Kind::store_local) return {2, of_local_access(id)};
    if (statement.kind == Kind::apply) return {own, goes_by_lanes(id) ? own : own * share};
    return {own, statement.kind == Kind::read ? 0 : (1 + 2 * own) * share};
  }

  void add(Id first, Id last, double times, double vector_times) {
    for (Id id = first; id < last; id = program_.next(id)) {
      const Statement& statement = program_[id];
      if (!is_live_[id] || (statement.kind == Kind::load && is_invariant(program_, phase_, notes_, id))) continue;
      if (statement.end == none) {
        const auto [alone, in_lane] = of(id);
        scalar += times * alone;
        vector += vector_times * in_lane;
        continue;
      }
      const double trips = statement.is_loop() ? literal_trips(program_, id).value_or(usual_trips) : 1;
      scalar += times * (trips + (varies_[id] ? mispredictions : 0));
      vector += vector_times * trips * (varies_[id] ? 4 * vector_instruction : 2) / lanes_;
      // A lone iteration skips a branch about half of the time. A vector seldom can.
      const double taken = statement.is_loop() || !varies_[id] ? 1 : 0.5;
      const double waits = statement.is_loop() && varies_[id] ? idling : 1;
      add(id + 1, statement.end, times * trips * taken, vector_times * trips * waits);
    }
  }

  const Program& program_;
  const Phase& phase_;
  const Role& role_;
  std::span<const Note> notes_;
  std::vector<bool> is_live_;
  std::vector<bool> varies_;
  int lanes_;
};

}  // namespace

std::vector<bool> find_varying(const Program& program, Id loop, const Role& role, bool along_every_axis) {
  std::vector<bool> varies(program.size(), false);
  // Whether lanes may diverge in `region`, or in any region around it that lies inside `outer`.
  const auto diverges = [&](Id region, Id outer) {
    while (region != outer && !varies[region]) region = program[region].region;
    return region != outer;
  };
  const auto mark = [&](Id which, bool does) { varies[which] = varies[which] || does; };
  // Variables and jumps also make earlier statements vary, so this repeats until nothing changes.
  for (std::vector<bool> before; before != varies;) {
    before = varies;
    for (Id id = loop + 1; id < program[loop].end; ++id) {
      const Statement& statement = program[id];
      for (const Id operand : statement.operands) mark(id, varies[operand]);
      mark(id, statement.kind == Kind::local);
      mark(id, statement.accesses() && role.scans(statement.slot));
      if (statement.kind == Kind::index && statement.region == loop) {
        mark(id, along_every_axis || statement.axis == length(program[loop].operands) - 1);
      } else if (statement.kind == Kind::write) {
        const Id place = statement.operands[0];
        mark(place, varies[id] || diverges(statement.region, program[place].region));
      } else if (statement.is_jump()) {
        mark(program.loop_of(id), diverges(statement.region, program.loop_of(id)));
      }
    }
  }
  return varies;
}

bool pays_to_vectorize(const Program& program, const Phase& phase, const Role& role, std::span<const Note> notes,
                       int lanes) {
  const VectorCosts costs(program, phase, role, notes, lanes);
  return costs.vector <= costs.scalar;
}

}  // namespace isobit::lang
