#include "graph/number_limits.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/dtypes.h"
#include "runtime/replay/tape.h"

namespace isobit::graph {
namespace {

thread_local NumberLimits* collecting = nullptr;

}  // namespace

NumberLimits::Scope::Scope(NumberLimits& limits) : outer_(std::exchange(collecting, &limits)) {
  limits.tape_ = runtime::Tape::current_serial();
}

NumberLimits::Scope::~Scope() { collecting = outer_; }

bool NumberLimits::are_collected() {
  return collecting != nullptr && collecting->tape_ == runtime::Tape::current_serial();
}

void NumberLimits::require_fit(std::string_view op, const Scalar& number, DType dtype) {
  require_within(op, number, {number.varying(), dtype, false});
}

void NumberLimits::require_default_holds(std::string_view op, const Scalar& number, DType dtype) {
  require_within(op, number, {number.varying(), dtype, true});
}

void NumberLimits::require_within(std::string_view op, const Scalar& number, const Limit& limit) {
  // An error fixes the number, since the traced code may catch it.
  if (limit.number >= 0 && are_collected() && limit.allows(number.varying_as(-1))) {
    collecting->limits_.insert(limit);
  } else {
    limit.check(op, number);
  }
}

bool NumberLimits::allow(std::span<const Scalar> numbers) const {
  return std::ranges::all_of(limits_, [&](const Limit& limit) { return limit.allows(numbers[limit.number]); });
}

void NumberLimits::Limit::check(std::string_view op, const Scalar& value) const {
  if (is_default) {
    check_default_holds(op, value, dtype);
  } else {
    encode(op, value, dtype);
  }
}

bool NumberLimits::Limit::allows(const Scalar& value) const {
  try {
    check("compile", value);
    return true;
  } catch (const OverflowError&) {
    return false;
  }
}

}  // namespace isobit::graph
