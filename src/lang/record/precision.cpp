#include "lang/record/precision.h"

#include <set>
#include <utility>

#include "lang/record/recorder.h"

namespace isobit::lang {
namespace {

/// Changes nothing, but marks its result as provisional.
const math::ElementwiseOp provisional_op{
    "provisional", {}, math::Domain::all, [](ir::Value x) { return x; }, [](math::Number z) { return z; }, 0};

/// What one kernel's attempts at recording have learnt.
class Precision : Immovable {
 public:
  Precision() : outer_(std::exchange(innermost, this)) {}
  ~Precision() { innermost = outer_; }

  static Precision& current() {
    Recorder::current();
    return *innermost;
  }

  /// Ends this attempt. The exception may pass through Python, so the flag is what tells it from a real error.
  [[noreturn]] void start_again() {
    must_start_again = true;
    fail("a kernel's recording must start again; let this error pass");
  }

  bool has_float64 = default_dtype() == float64;
  /// Something recorded so far depends on `has_float64`.
  bool is_relied_on = false;
  bool has_64_bit_number = false;
  bool must_start_again = false;
  /// For a variable's number, the dtype that it takes in place of a provisional one.
  std::map<int, DType> fixed;

 private:
  static inline thread_local Precision* innermost = nullptr;
  Precision* outer_;
};

bool stems_from_64_bit_number(const Value& weak) {
  if (!Precision::current().has_64_bit_number) return false;
  const Program& program = Recorder::current().program();
  std::set<Id> seen;
  for (std::vector<Id> open{id_of(weak)}; !open.empty();) {
    const Id id = open.back();
    open.pop_back();
    const Statement& statement = program[id];
    if (!is_inexact(statement.dtype) || !seen.insert(id).second) continue;
    // A variable may be given such a number later in its loop.
    if (statement.number.keeps_64_bits() || statement.kind == Kind::read || statement.kind == Kind::total) return true;
    open.insert(open.end(), statement.operands.begin(), statement.operands.end());
  }
  return false;
}

}  // namespace

void record_in_precision(const std::function<void()>& record) {
  Precision precision;
  do {
    precision.must_start_again = false;
    try {
      record();
    } catch (const std::exception&) {
      if (!precision.must_start_again) throw;
    }
  } while (precision.must_start_again);
}

void note_array(DType dtype) {
  Precision& precision = Precision::current();
  if (part_dtype(dtype) != float64 || std::exchange(precision.has_float64, true)) return;
  if (precision.is_relied_on) precision.start_again();
}

void note_number(const Scalar& number) {
  if (number.keeps_64_bits()) Precision::current().has_64_bit_number = true;
}

bool has_float64() {
  Precision& precision = Precision::current();
  precision.is_relied_on = true;
  return precision.has_float64;
}

DType default_float(std::span<const Value> values) {
  const auto has_64_bits = [](const Value& x) { return x.is_weak() ? stems_from_64_bit_number(x) : is_provisional(x); };
  return has_float64() || std::ranges::any_of(values, has_64_bits) ? float64 : float32;
}

bool is_provisional(const Value& value) {
  const Program& program = Recorder::current().program();
  const Statement* statement = &program[id_of(value)];
  if (part_dtype(statement->dtype) != float64) return false;
  constexpr std::array only_move{Kind::variable, Kind::read,  Kind::escape, Kind::view,
                                 Kind::convert,  Kind::slice, Kind::item};
  while (std::ranges::find(only_move, statement->kind) != only_move.end()) statement = &program[statement->operands[0]];
  return statement->op == &provisional_op;
}

Value provisional(const Value& value) {
  if (is_provisional(value)) return value;
  return apply_as(provisional_op, {astype(value, value.dtype())}, value.dtype());
}

bool is_fixed_float(const Value& value) {
  return is_inexact(value.dtype()) && !value.is_weak() && !is_provisional(value);
}

Value cast_like(const Value& value, const Value& model) {
  if (!is_provisional(model)) return astype(value, model.dtype());
  return provisional(value.dtype() == model.dtype() ? value : astype(value, model.dtype()));
}

void require_default_holds(std::string_view op, const Value& value, DType dtype) {
  const Statement own = statement_of(value);
  if (!own.is_weak || !own.is_host || !is_inexact(own.dtype) || part_dtype(dtype) != float32) return;
  if (own.kind == Kind::number) return check_default_holds(op, own.number, dtype);
  Recorder::current().program().must_fit.emplace_back(id_of(value), dtype);
}

DType fill_dtype(const Value& value) {
  if (!is_inexact(value.dtype()) || is_fixed_float(value)) return settled(value).dtype();
  const bool is_wide = default_dtype() == float64 || stems_from_64_bit_number(value);
  const DType dtype = is_wide ? value.dtype() : narrow_dtype(value.dtype());
  require_default_holds("full", value, dtype);
  return dtype;
}

std::optional<Value> with_fixed_dtypes(const std::vector<Value>& operands,
                                       const std::function<Value(const std::vector<Value>&)>& op) {
  if (std::ranges::none_of(operands, is_provisional)) return std::nullopt;
  const auto is_wide = [](const Value& x) { return is_fixed_float(x) && part_dtype(x.dtype()) == float64; };
  const bool meets_fixed = std::ranges::any_of(operands, is_fixed_float);
  const bool narrows = meets_fixed && std::ranges::none_of(operands, is_wide);
  std::vector<Value> fixed = operands;
  for (Value& x : fixed) {
    if (is_provisional(x)) x = astype(x, narrows ? narrow_dtype(x.dtype()) : x.dtype());
  }
  const Value result = op(fixed);
  return meets_fixed ? result : provisional(result);
}

Value first_value(int variable, const Value& initial) {
  const Value value = settled(initial);
  const std::map<int, DType>& fixed = Precision::current().fixed;
  const auto known = fixed.find(variable);
  return known != fixed.end() && is_provisional(value) ? astype(value, known->second) : value;
}

Value next_value(int variable, std::string_view name, const Value& old, const Value& value) {
  const Value fitted = same_type(name, old, value);
  if (!is_provisional(old) || is_provisional(fitted)) return fitted;
  Precision& precision = Precision::current();
  precision.fixed[variable] = fitted.dtype();
  precision.start_again();
}

}  // namespace isobit::lang
