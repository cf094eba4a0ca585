#include "lang/analyze/ranges.h"

#include "lang/analyze/conditions.h"
#include "lang/analyze/inner_loops.h"

namespace isobit::lang {
namespace {

constexpr Interval nothing{1, 0};
constexpr Int128 far = Int128{1} << 100;
constexpr Interval anything{-far, far};

Interval of_op(std::string_view op, Interval a, Interval b) {
  if (op == "astype" || op == "positive") return a;
  if (op == "add") return {a.low + b.low, a.high + b.high};
  if (op == "subtract") return {a.low - b.high, a.high - b.low};
  if (op == "negative") return {-a.high, -a.low};
  if (op == "abs") return {std::max({a.low, -a.high, Int128{0}}), std::max(a.high, -a.low)};
  if (op == "multiply") return Interval::spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  if (op == "minimum") return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (op == "maximum") return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (op == "remainder" && b.low >= 0) return {0, std::max<Int128>(std::min(b.high - 1, a.low >= 0 ? a.high : far), 0)};
  if (op == "bitwise_and" && (a.low >= 0 || b.low >= 0))
    return {0, std::min(a.low >= 0 ? a.high : far, b.low >= 0 ? b.high : far)};
  if (op == "bitwise_right_shift" && a.low >= 0) return {0, b.low >= 0 && b.low < 64 ? a.high >> b.low : a.high};
  if (op == "floor_divide" && b.low > 0) {
    return Interval::spanning({floor_divide(a.low, b.low), floor_divide(a.low, b.high), floor_divide(a.high, b.low),
                               floor_divide(a.high, b.high)});
  }
  return anything;
}

Interval of_index(Interval start, Interval stop, Interval step) {
  Interval up = step.high > 0 ? Interval{start.low, stop.high - 1} : nothing;
  const Interval down = step.low < 0 ? Interval{stop.low + 1, start.high} : nothing;
  if (start.is_point() && step.is_point() && !up.is_empty()) up.high -= (up.high - up.low) % step.low;
  return up | down;
}

Interval of_scan(const Statement& scan, Interval element) {
  if (!scan.reduction->rounds || element.is_empty()) return element;
  const Int128 count = scan.shape()[scan.axis];
  return scan.reduction == &math::sum_reduction ? element | Interval{count * element.low, count * element.high}
                                                : anything;
}

class Prover {
 public:
  Prover(const CallFacts& call, bool samples)
      : program_(call.program),
        call_(call),
        samples_(samples),
        intervals_(program_.size(), anything),
        notes_(program_.size()) {}

  std::shared_ptr<Ranges> run() {
    visit(0, program_.size());
    auto ranges = std::make_shared<Ranges>();
    ranges->notes = std::move(notes_);
    ranges->intervals = std::move(intervals_);
    return ranges;
  }

 private:
  /// How far conditions are followed back into what was computed before they were known.
  static constexpr int reach = 4;

  void visit(Id first, Id last) {
    for (Id id = first; id < last; ++id) {
      const Statement& statement = program_[id];
      if (statement.end == none) {
        note(id);
        continue;
      }
      const std::size_t outer = facts_.size();
      for (const Id operand : statement.operands) {
        if (samples_) break;
        statement.is_loop() ? restrict(operand, {1, far}) : assume(operand, true, reach);
      }
      visit(id + 1, statement.end);
      facts_.resize(outer);
      id = statement.end - 1;
    }
  }

  void note(Id id) {
    const Statement& statement = program_[id];
    const auto operand = [&](int position) { return interval(statement.operands[position], reach); };
    if (statement.is_host) {
      const Int128 value = static_cast<int64_t>(extend(call_.host.get(id)[0], part_dtype(statement.dtype)));
      intervals_[id] = Interval::is_tracked(statement.dtype) ? Interval{value, value} : Interval::of(int64);
    } else {
      intervals_[id] = is_unreachable() ? nothing : compute(statement, reach);
    }
    if (!samples_ && statement.is("astype")) find_check(id);
    notes_[id].is_narrow = statement.dtype == int64 && intervals_[id].within(Interval::of(int32));
    if (statement.kind == Kind::check && !is_unreachable()) {
      notes_[id].is_unproven = !operand(0).within({0, call_.views[statement.slot].shape[statement.axis] - 1});
    }
    if (statement.kind == Kind::load && program_.loop_of(id) != none)
      notes_[id].is_always_inside = is_inside(statement);
    if (statement.kind == Kind::stop) notes_[id].is_unproven = !is_unreachable();
    if (statement.is("remainder") && statement.dtype == int64 && !statement.is_host) {
      const Interval divisor = operand(1);
      notes_[id].wraps_once = divisor.low > 0 && operand(0).within({-divisor.low, 2 * divisor.low - 1});
    }
  }

  /// Gives `index - base` the first time that it is computed, if literals settle that.
  std::optional<int64_t> shift_from(Id base, Id index) const {
    const Statement& sum = program_[index];
    if (index == base) return 0;
    if (!sum.is("add") && !sum.is("subtract")) return std::nullopt;
    const int side = sum.operands[0] != base && sum.is("add") ? 1 : 0;
    const Statement& other = program_[sum.operands[1 - side]];
    const bool is_literal_index =
        other.kind == Kind::index && literal_trips(program_, other.region) &&
        (other.region > base || intervals_[sum.operands[1 - side]].within(Interval::of(int16)));
    const Statement& first = is_literal_index ? program_[other.operands[0]] : other;
    if (sum.operands[side] != base || first.kind != Kind::number || first.dtype != int64) return std::nullopt;
    const auto shift = static_cast<int64_t>(encode("kernel", first.number, int64));
    if (shift != static_cast<std::int16_t>(shift)) return std::nullopt;
    return sum.is("add") ? shift : -shift;
  }

  void find_check(Id cast) {
    const Statement& statement = program_[cast];
    if (statement.is_host || statement.is_tile() || statement.dtype != int64 || statement.region == none) return;
    const DType from = program_[statement.operands[0]].dtype;
    if ((from != float32 && from != float64) || is_unreachable()) return;
    // A fault that comes early could cut off a print, or hide an assertion that fails.
    if (!program_.formats.empty()) return;
    // Only a statement that is sure to run counts, so this enters no region but a loop of literal bounds.
    for (Id id = cast + 1; id < program_[statement.region].end && !program_.jumps_out(id);) {
      const Statement& next = program_[id];
      const bool is_check = next.kind == Kind::check && !program_[next.operands[0]].is_tile();
      const std::optional<int64_t> shift = is_check ? shift_from(cast, next.operands[0]) : std::nullopt;
      if (shift && call_.views[next.slot].shape[next.axis] < index_reach / 2) {
        intervals_[cast] = {-index_reach, index_reach};
        notes_[cast].checked_by = id;
        notes_[cast].shift = static_cast<int>(*shift);
        return;
      }
      id = next.kind == Kind::serial && literal_trips(program_, id) > 0 ? id + 1 : program_.next(id);
    }
  }

  bool is_inside(const Statement& load) const {
    const Shape& shape = call_.views[load.slot].shape;
    for (int axis = 0; axis < length(load.operands); ++axis) {
      if (!intervals_[load.operands[axis]].within({0, shape[axis] - 1})) return false;
    }
    return true;
  }

  bool is_unreachable() const {
    return std::ranges::any_of(facts_, [](const auto& fact) { return fact.second.is_empty(); });
  }

  Interval interval(Id id, int depth) {
    Interval known = intervals_[id];
    for (const auto& [subject, bounds] : facts_) known = subject == id ? known & bounds : known;
    const Statement& statement = program_[id];
    const bool may_tighten = depth > 0 && !facts_.empty() && statement.kind == Kind::apply && !statement.is_host;
    return may_tighten ? known & compute(statement, depth - 1) : known;
  }

  Interval compute(const Statement& statement, int depth) {
    const Interval whole = Interval::of(statement.dtype);
    if (!Interval::is_tracked(statement.dtype) || (statement.dtype == bool_ && statement.kind == Kind::apply))
      return whole;
    const Interval found = unwrapped(statement, depth);
    return found.is_empty() ? nothing : found.within(whole) ? found : whole;
  }

  Interval unwrapped(const Statement& statement, int depth) {
    const std::vector<Id>& operands = statement.operands;
    const auto operand = [&](int position) { return interval(operands[position], depth); };
    switch (statement.kind) {
      case Kind::index: {
        const Interval all = of_index(operand(0), operand(1), operand(2));
        const Int128 middle = floor_divide(all.low + all.high, 2);
        return samples_ && !all.is_empty() ? Interval{middle, middle} : all;
      }
      case Kind::load: {
        const auto& bounds = program_.arrays[statement.slot].bounds;
        return bounds ? Interval{bounds->first, bounds->second} : anything;
      }
      case Kind::iota: return {0, statement.shape()[statement.axis] - 1};
      case Kind::escape:
      case Kind::view:
      case Kind::convert:
      case Kind::slice:
      case Kind::reshape:
      case Kind::take:
      case Kind::item: return operand(0);
      case Kind::reduce: return statement.reduction->rounds ? anything : operand(0);
      case Kind::scan: return of_scan(statement, operand(0));
      case Kind::apply: break;
      default: return anything;
    }
    if (statement.is("where"))
      return arm(operands[0], true, operands[1], depth) | arm(operands[0], false, operands[2], depth);
    if (!Interval::is_tracked(program_[operands[0]].dtype)) return anything;
    const Interval a = operand(0);
    const Interval b = operands.size() > 1 ? operand(1) : a;
    return a.is_empty() || b.is_empty() ? nothing : of_op(statement.op->name, a, b);
  }

  Interval arm(Id condition, bool holds, Id value, int depth) {
    const std::size_t outer = facts_.size();
    assume(condition, holds, depth);
    const Interval found = is_unreachable() ? nothing : interval(value, depth);
    facts_.resize(outer);
    return found;
  }

  void restrict(Id id, Interval bounds) { facts_.emplace_back(id, interval(id, 0) & bounds); }

  void assume(Id condition, bool holds, int depth) {
    const auto bounds = [&](Id id) { return interval(id, 0); };
    const auto at_most = [&](Id small, Id large, int gap) {
      restrict(small, {-far, bounds(large).high - gap});
      restrict(large, {bounds(small).low + gap, far});
    };
    for_each_fact(program_, intervals_, condition, holds, depth, [&](Id id, bool is_true, bool /*is_compound*/) {
      restrict(id, {is_true ? 1 : 0, is_true ? 1 : 0});
      const Statement& fact = program_[id];
      if (fact.kind == Kind::apply && fact.operands.size() == 2 &&
          Interval::is_tracked(program_[fact.operands[0]].dtype))
        for_each_order(fact.op->name, is_true, fact.operands[0], fact.operands[1], bounds, at_most);
    });
  }

  const Program& program_;
  const CallFacts& call_;
  bool samples_;
  /// The interval of each value at the place where it is defined.
  std::vector<Interval> intervals_;
  /// What the conditions around the current statement add to those. A fact about a tile holds element by element.
  std::vector<std::pair<Id, Interval>> facts_;
  std::vector<Note> notes_;
};

}  // namespace

std::shared_ptr<Ranges> find_ranges(const CallFacts& call) { return Prover(call, false).run(); }

const std::vector<Interval>& sample_intervals(const CallFacts& call) {
  const Ranges& ranges = *call.ranges;
  std::call_once(ranges.are_sampled, [&] { ranges.samples = std::move(Prover(call, true).run()->intervals); });
  return ranges.samples;
}

}  // namespace isobit::lang
