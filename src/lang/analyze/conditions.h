#pragma once

#include "lang/analyze/ranges.h"

// What is known where a condition is true, or false.
namespace isobit::lang {

/// Calls `visit(id, holds, is_compound)` for a condition and for each part of it whose truth follows. `depth` bounds
/// how far it is taken apart.
void for_each_fact(const Program& program, std::span<const Interval> intervals, Id condition, bool holds, int depth,
                   const auto& visit) {
  const Statement& statement = program[condition];
  const std::vector<Id>& operands = statement.operands;
  const auto follow = [&](Id part, bool part_holds, int cost) {
    for_each_fact(program, intervals, part, part_holds, depth - cost, visit);
  };
  const auto is = [&](std::string_view op) { return depth > 0 && statement.is(op); };
  // `and` and `or` are recorded as a `where`. If one arm is a constant unlike the result, the other arm was taken.
  const auto is_taken = [&](int arm) {
    const Interval other = intervals[operands[3 - arm]];
    return other.is_point() && (other.low != 0) != holds;
  };
  const bool passes_on = statement.kind == Kind::escape || is("logical_not");
  const bool splits = holds ? is("logical_and") || is("bitwise_and") : is("logical_or") || is("bitwise_or");
  const int arm = !is("where") ? 0 : is_taken(1) ? 1 : is_taken(2) ? 2 : 0;

  visit(condition, holds, passes_on || splits || arm != 0);
  if (passes_on) follow(operands[0], holds == (statement.kind == Kind::escape), 0);
  for (int part = 0; splits && part < length(operands); ++part) follow(operands[part], holds, 1);
  if (arm == 0) return;
  follow(operands[0], arm == 1, 1);
  follow(operands[arm], holds, 1);
}

/// Calls `at_most(small, large, gap)`, which says `small + gap <= large`, for what follows from a comparison of a and
/// b. `bounds` gives an operand's interval. Returns whether that is all that the comparison says.
bool for_each_order(std::string_view op, bool holds, const auto& a, const auto& b, const auto& bounds,
                    const auto& at_most) {
  if (op == "less" || op == "greater_equal") {
    holds == (op == "less") ? at_most(a, b, 1) : at_most(b, a, 0);
  } else if (op == "greater" || op == "less_equal") {
    holds == (op == "greater") ? at_most(b, a, 1) : at_most(a, b, 0);
  } else if (op == (holds ? "equal" : "not_equal")) {
    at_most(a, b, 0);
    at_most(b, a, 0);
  } else if (op == (holds ? "not_equal" : "equal")) {
    const bool ascends = bounds(a).high <= bounds(b).low;
    if (!ascends && bounds(b).high > bounds(a).low) return false;
    ascends ? at_most(a, b, 1) : at_most(b, a, 1);
  } else {
    return false;
  }
  return true;
}

}  // namespace isobit::lang
