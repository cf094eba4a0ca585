#include "lang/analyze/role.h"

#include "lang/analyze/counters.h"
#include "lang/analyze/sameness.h"

namespace isobit::lang {
namespace {

class Marker {
 public:
  Marker(const Program& program, const Phase& phase, const Role& role)
      : program_(program),
        phase_(phase),
        role_(role),
        is_used_(program.size(), false),
        found_{is_used_, std::vector(program.arrays.size(), false),
               std::vector(program.arrays.size(), role.pass == Role::Pass::run)} {
    for (const int array : role.scanned) {
      if (const std::optional<Counter> counter = match_counter(program, phase.first, array))
        openers_.insert(openers_.end(), counter->openers.begin(), counter->openers.end());
      if (role.rehearses(array)) found_.is_changed[array] = true;
    }
  }

  Liveness run(std::span<const Note> notes) {
    for (Id id = phase_.first; id < phase_.last; ++id) {
      if (notes[id].is_unproven && spares(id)) {
        spare_checks_.push_back(id);
      } else {
        found_.is_live[id] = notes[id].is_unproven || is_wanted(id);
      }
    }
    for (const Id cell : phase_.cells) is_used_[cell] = role_.pass == Role::Pass::run;
    spread(false);
    // A tile's access is lowered whole, even where only its place matters.
    spread(true);
    return std::move(found_);
  }

 private:
  /// Whether a rehearsal leaves a check to the real launch, unless it needs that check itself.
  bool spares(Id id) const {
    const bool rehearses = role_.speculates() || role_.pass == Role::Pass::count;
    return role_.rehearses_visits() ||
           (rehearses && program_[phase_.first].slot == 0 && program_[id].kind == Kind::check);
  }

  bool is_wanted(Id id) const {
    const Statement& statement = program_[id];
    switch (role_.pass) {
      case Role::Pass::claim: return statement.changes_array() && role_.watches(statement.slot);
      case Role::Pass::verify: return statement.accesses() && role_.watches(statement.slot);
      case Role::Pass::count: return statement.changes_array() && role_.logs(statement.slot);
      case Role::Pass::visit:
      case Role::Pass::count_visits: return false;
      case Role::Pass::narrate: return statement.kind == Kind::print;
      default: return statement.kind == Kind::accumulate || statement.kind == Kind::total;
    }
  }

  /// Whether a write, a jump or a store acts on something that is live.
  bool serves(Id id) const {
    const Statement& statement = program_[id];
    if (statement.kind == Kind::write || statement.kind == Kind::store_local)
      return found_.is_live[statement.operands[0]];
    if (statement.is_jump()) return found_.is_live[program_.loop_of(id)];
    if (statement.kind == Kind::check) {
      // Only the check may end its loop. But a rehearsal of visits has other values than the loop, and could fail it
      // wrongly.
      const Id loop = program_.loop_of(id);
      return !role_.rehearses_visits() && loop > phase_.first && found_.is_live[loop] &&
             std::ranges::binary_search(spare_checks_, id);
    }
    return (statement.changes_array() || std::ranges::count(openers_, id) > 0) && found_.is_changed[statement.slot];
  }

  void need_checks_of(Id access) {
    const Statement& statement = program_[access];
    const int first_index = statement.accesses() ? 0 : 1;
    for (const Id id : spare_checks_) {
      const Statement& check = program_[id];
      if (id < access && check.kind == Kind::check && check.slot == statement.slot &&
          check.operands[0] == statement.operands[first_index + check.axis] &&
          encloses(program_, check.region, access)) {
        found_.is_live[id] = true;
      }
    }
  }

  /// Whether a load may see a change that the launch has made. Only a serial one shows it those of other iterations.
  bool follows_change(Id load) const {
    Id end = load;
    for (Id loop = program_.loop_of(load); loop > phase_.first; loop = program_.loop_of(loop)) end = program_[loop].end;
    if (role_.is_serial) end = phase_.last;
    return std::any_of(program_.code.begin() + phase_.first, program_.code.begin() + end, [&](const Statement& other) {
      return other.changes_array() && other.slot == program_[load].slot;
    });
  }

  void spread(bool whole_tiles) {
    // Variables, jumps and arrays also make later statements live, so this repeats until nothing changes.
    for (Liveness before; before.is_live != found_.is_live || before.is_changed != found_.is_changed;) {
      before = found_;
      for (Id id = phase_.last - 1; id >= phase_.first; --id) visit(id, whole_tiles);
    }
  }

  void visit(Id id, bool whole_tiles) {
    const Statement& statement = program_[id];
    found_.is_live[id] = (found_.is_live[id] || is_used_[id] || serves(id)) && !statement.is_host;
    if (!found_.is_live[id]) return;
    if (statement.accesses() && is_used_[id] && !whole_tiles) {
      found_.is_read[statement.slot] = true;
      found_.is_changed[statement.slot] =
          found_.is_changed[statement.slot] || role_.scans(statement.slot) || follows_change(id);
    }
    if (statement.accesses() || statement.kind == Kind::load_local || statement.kind == Kind::store_local)
      need_checks_of(id);
    const bool drops_value =
        statement.changes_array() && !found_.is_changed[statement.slot] && !(statement.is_tile() && whole_tiles);
    const bool is_silent = statement.is_message() && role_.pass != Role::Pass::narrate;
    for (const Id operand : std::span(statement.operands).first(statement.operands.size() - (drops_value ? 1 : 0))) {
      if (operand != none && !is_silent) is_used_[operand] = true;
    }
    const Id region = statement.kind == Kind::escape ? statement.slot : statement.region;
    if (region != none) is_used_[region] = true;
  }

  const Program& program_;
  const Phase& phase_;
  const Role& role_;
  std::vector<bool> is_used_;
  Liveness found_;
  /// The accesses that start visits to the scanned arrays.
  std::vector<Id> openers_;
  /// The checks that are live only if an access needs them.
  std::vector<Id> spare_checks_;
};

}  // namespace

Liveness find_live(const Program& program, const Phase& phase, std::span<const Note> notes, const Role& role) {
  return Marker(program, phase, role).run(notes);
}

}  // namespace isobit::lang
