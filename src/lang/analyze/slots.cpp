#include "lang/analyze/slots.h"

#include <map>
#include <set>

#include "lang/analyze/sameness.h"

namespace isobit::lang {
namespace {

/// How an access's indices follow from a counter. Accesses with equal forms meet only in one slot of one element.
struct SlotForm {
  int axis = 0;
  /// The index is the counter's value after the increment, and not before it.
  bool is_after = false;
  /// What is then done to it with a value of the host's.
  const math::ElementwiseOp* op = nullptr;
  Id offset = none;
  /// The axis that repeats each of the counter's indices.
  std::vector<int> key_axes{};

  bool operator==(const SlotForm&) const = default;
};

struct SlotUse {
  SlotForm form;
  Id increment;
};

class SlotFinder {
 public:
  SlotFinder(const Program& program, const Counter& counter, std::span<const int> visits)
      : program_(program), counter_(counter), visits_(visits) {}

  std::optional<SlotUse> use_of(Id access) const {
    const std::span<const Id> indices = program_.indices(program_[access]);
    for (int axis = 0; axis < length(indices); ++axis) {
      SlotForm form{axis};
      const Id load = load_under(indices[axis], form);
      if (load == none || !repeats_key(indices, load, form)) continue;
      for (const Id change : counter_.accesses) {
        form.is_after = change < load;
        if (takes_slot(change, load, access)) return SlotUse{form, change};
      }
    }
    return std::nullopt;
  }

  /// Whether one statement runs whenever another does, in the same trip of its loop.
  bool accompanies(Id id, Id other) const {
    const auto jumps = [](const Statement& statement) { return statement.is_jump(); };
    return encloses(program_, program_[id].region, other) &&
           (id < other || std::none_of(program_.code.begin() + other, program_.code.begin() + id, jumps));
  }

 private:
  Id load_under(Id index, SlotForm& form) const {
    Id id = before_widening(program_, index);
    if (const Statement& sum = program_[id]; sum.is("add") || sum.is("subtract")) {
      const int side = sum.is("add") && program_[sum.operands[0]].is_host ? 0 : 1;
      if (!program_[sum.operands[side]].is_host) return none;
      form.op = sum.op;
      form.offset = sum.operands[side];
      id = before_widening(program_, sum.operands[1 - side]);
    }
    return program_[id].kind == Kind::load && program_[id].slot == counter_.array ? id : none;
  }

  bool repeats_key(std::span<const Id> indices, Id load, SlotForm& form) const {
    for (const Id key : program_[load].operands) {
      if (program_[key].is_host && counter_.reach <= Counter::Reach::single) continue;
      const auto found = std::ranges::find_if(indices, [&](Id index) { return have_same_value(program_, index, key); });
      if (found == indices.end()) return false;
      form.key_axes.push_back(static_cast<int>(found - indices.begin()));
    }
    return true;
  }

  /// Whether a change moves the counter on from what was loaded, or up to it, whenever the access is made.
  bool takes_slot(Id change, Id load, Id access) const {
    return program_[change].changes_array() && visits_[change] == visits_[load] &&
           !may_change_between(program_, counter_.array, std::min(change, load), std::max(change, load)) &&
           accompanies(change, change < load ? load : access);
  }

  const Program& program_;
  const Counter& counter_;
  std::span<const int> visits_;
};

}  // namespace

std::vector<Counter::Slots> find_slots(const Program& program, Id loop, const Counter& counter,
                                       std::span<const int> visits) {
  std::map<int, std::vector<Id>> accesses;
  for (Id id = loop; id < program[loop].end; ++id) {
    if (program[id].accesses() && program[id].slot != counter.array) accesses[program[id].slot].push_back(id);
  }
  const auto increments = std::ranges::count_if(counter.accesses, [&](Id id) { return program[id].changes_array(); });
  const SlotFinder finder(program, counter, visits);
  std::vector<Counter::Slots> found;
  for (const auto& [array, own] : accesses) {
    const std::optional<SlotUse> model = finder.use_of(own[0]);
    std::set<Id> used;
    const auto agrees = [&](Id access) {
      const std::optional<SlotUse> use = finder.use_of(access);
      if (use && finder.accompanies(access, use->increment) && program[access].region == program[use->increment].region)
        used.insert(use->increment);
      return use && use->form == model->form;
    };
    if (model && std::ranges::all_of(own, agrees))
      found.push_back({array, model->form.axis, length(used) == increments});
  }
  return found;
}

}  // namespace isobit::lang
