#include "lang/ranges.h"

#include <algorithm>
#include <limits>

namespace isobit::lang {
namespace {

using Wide = __int128;

/// Empty for a value that is never computed.
struct Interval {
  Wide low;
  Wide high;

  /// The bounds of a uint64 or a float say nothing.
  static Interval of(DType dtype) {
    if (dtype == bool_) return {0, 1};
    if (!is_tracked(dtype)) dtype = int64;
    return {-static_cast<Wide>(lowest_bits(dtype)), highest_bits(dtype)};
  }
  static bool is_tracked(DType dtype) { return dtype < uint64; }
  static Interval spanning(std::initializer_list<Wide> ends) { return {std::min(ends), std::max(ends)}; }

  bool is_empty() const { return low > high; }
  bool is_point() const { return low == high; }
  bool within(Interval other) const { return is_empty() || (low >= other.low && high <= other.high); }
  Interval operator&(Interval other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
  Interval operator|(Interval other) const {
    return is_empty() ? other : other.is_empty() ? *this : spanning({low, high, other.low, other.high});
  }
};

constexpr Interval nothing{1, 0};
constexpr Wide far = Wide{1} << 100;
constexpr Interval anything{-far, far};

Wide floor_divide(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

Interval of_op(std::string_view op, Interval a, Interval b) {
  if (op == "astype" || op == "positive") return a;
  if (op == "add") return {a.low + b.low, a.high + b.high};
  if (op == "subtract") return {a.low - b.high, a.high - b.low};
  if (op == "negative") return {-a.high, -a.low};
  if (op == "abs") return {std::max({a.low, -a.high, Wide{0}}), std::max(a.high, -a.low)};
  if (op == "multiply") return Interval::spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  if (op == "minimum") return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (op == "maximum") return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (op == "remainder" && b.low >= 0) return {0, std::max<Wide>(std::min(b.high - 1, a.low >= 0 ? a.high : far), 0)};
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

class Prover {
 public:
  Prover(const Program& program, const HostValues& host, std::span<const Shape> shapes)
      : program_(program), host_(host), shapes_(shapes), intervals_(program.size(), anything), notes_(program.size()) {}

  std::vector<Note> run() {
    visit(0, program_.size());
    return std::move(notes_);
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
      const Wide value = static_cast<int64_t>(extend(host_.get(id)[0], part_dtype(statement.dtype)));
      intervals_[id] = Interval::is_tracked(statement.dtype) ? Interval{value, value} : Interval::of(int64);
    } else {
      intervals_[id] = is_unreachable() ? nothing : compute(statement, reach);
    }
    notes_[id].is_narrow = statement.dtype == int64 && intervals_[id].within(Interval::of(int32));
    if (statement.kind == Kind::check && !is_unreachable()) {
      notes_[id].is_unproven = !operand(0).within({0, shapes_[statement.slot][statement.axis] - 1});
    }
    if (statement.is("remainder") && statement.dtype == int64 && !statement.is_host) {
      const Interval divisor = operand(1);
      notes_[id].wraps_once = divisor.low > 0 && operand(0).within({-divisor.low, 2 * divisor.low - 1});
    }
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
      case Kind::index: return of_index(operand(0), operand(1), operand(2));
      case Kind::iota: return {0, statement.shape()[statement.axis] - 1};
      case Kind::escape:
      case Kind::view:
      case Kind::convert:
      case Kind::slice:
      case Kind::item: return operand(0);
      case Kind::reduce: return statement.reduction->rounds ? anything : operand(0);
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
    restrict(condition, {holds ? 1 : 0, holds ? 1 : 0});
    const Statement& statement = program_[condition];
    const std::vector<Id>& operands = statement.operands;
    if (statement.kind == Kind::escape) return assume(operands[0], holds, depth);
    if (statement.kind != Kind::apply || depth == 0) return;
    const std::string_view op = statement.op->name;
    if (op == "logical_not") return assume(operands[0], !holds, depth);
    if (holds ? op == "logical_and" || op == "bitwise_and" : op == "logical_or" || op == "bitwise_or") {
      for (const Id operand : operands) assume(operand, holds, depth - 1);
    } else if (op == "where") {
      assume_arm(operands, holds, depth);
    } else if (operands.size() == 2 && Interval::is_tracked(program_[operands[0]].dtype)) {
      assume_order(op, holds, operands[0], operands[1]);
    }
  }

  /// If one arm is the other truth value, then the other arm was taken. `and` and `or` are recorded this way.
  void assume_arm(const std::vector<Id>& operands, bool holds, int depth) {
    for (const int taken : {1, 2}) {
      const Interval other = intervals_[operands[3 - taken]];
      if (!other.is_point() || (other.low != 0) == holds) continue;
      assume(operands[0], taken == 1, depth - 1);
      assume(operands[taken], holds, depth - 1);
    }
  }

  void assume_order(std::string_view op, bool holds, Id a, Id b) {
    const auto at_most = [&](Id small, Id large, int gap) {
      restrict(small, {-far, interval(large, 0).high - gap});
      restrict(large, {interval(small, 0).low + gap, far});
    };
    if (op == "less") holds ? at_most(a, b, 1) : at_most(b, a, 0);
    if (op == "less_equal") holds ? at_most(a, b, 0) : at_most(b, a, 1);
    if (op == "greater") holds ? at_most(b, a, 1) : at_most(a, b, 0);
    if (op == "greater_equal") holds ? at_most(b, a, 0) : at_most(a, b, 1);
    if (op != "equal" && op != "not_equal") return;
    if (holds == (op == "equal")) {
      at_most(a, b, 0);
      at_most(b, a, 0);
    } else if (interval(a, 0).high <= interval(b, 0).low) {
      at_most(a, b, 1);
    } else if (interval(b, 0).high <= interval(a, 0).low) {
      at_most(b, a, 1);
    }
  }

  const Program& program_;
  const HostValues& host_;
  std::span<const Shape> shapes_;
  /// Where each value is defined.
  std::vector<Interval> intervals_;
  /// What the conditions around the current statement add. One on a tile holds element by element.
  std::vector<std::pair<Id, Interval>> facts_;
  std::vector<Note> notes_;
};

}  // namespace

std::vector<Note> take_notes(const Program& program, const HostValues& host, std::span<const Shape> shapes) {
  return Prover(program, host, shapes).run();
}

}  // namespace isobit::lang
