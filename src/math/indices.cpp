#include "math/indices.h"

#include "base/check.h"
#include "isobit/linalg_error.h"

namespace isobit::math {
namespace {

constexpr int size_bits = 57;
constexpr int axis_bits = 5;
constexpr uint64_t unsigned_mark = uint64_t{1} << 62;
constexpr uint64_t axis_mark = uint64_t{1} << 63;

Value index_offset(Value index, Value size, Value stride) {
  const Value from_start = select(index < 0, index + size, index);
  return select(bits(from_start) < bits(size), from_start * stride, 0);
}

Number check(Number index, Number axis) {
  const Value size = axis.real & low_bits(size_bits);
  const Value wraps = (index.real < 0) & ((axis.real & unsigned_mark) == 0);
  const Value is_inside = bits(index.real) + select(wraps, size, 0) < size;
  return {bitcast(select(is_inside, 0, axis.real), float64), bitcast(index.real, float64)};
}

Number fault_of(Number axis, Number index) { return {bitcast(axis.real, float64), bitcast(index.real, float64)}; }
Value is_fault(Value first_word) { return bits(first_word) != 0; }

Fields first_fault(const Fields& left, const Fields& right) { return choose(is_fault(left[0]), left, right); }
Number as_fault(const Fields& words) { return {words[0], words[1]}; }
Number first_of_two_faults(Number a, Number b) { return as_fault(first_fault({a.real, a.imag}, {b.real, b.imag})); }
Number unless_fault(Number a, Number b) { return {select(is_fault(b.real), 0, a.real), a.imag}; }

[[noreturn]] void refuse_matrix(const IndexedAxis& batch, std::string_view op, uint64_t number,
                                std::string_view consequence) {
  const std::string which =
      batch.size == 0 ? "the matrix" : fmt::format("matrix {} of the {} in the batch", number, batch.size);
  // Checks that have been merged have lost their ops' names.
  fail<linalg::LinAlgError>("{}: {} is {}{}", op == "index" ? "linalg" : op, which,
                            batch.kind == IndexedAxis::Kind::singular
                                ? "singular; lstsq and pinv take such matrices"
                                : "not positive definite; if rounding is the cause, add a little to its diagonal",
                            consequence);
}

}  // namespace

uint64_t IndexedAxis::word() const {
  if (kind != Kind::element) return static_cast<uint64_t>(kind) << size_bits | size;
  return axis_mark | (is_unsigned ? unsigned_mark : 0) | static_cast<uint64_t>(axis) << size_bits | size;
}

IndexedAxis IndexedAxis::from_word(uint64_t word) {
  const auto axis = static_cast<int>(word >> size_bits & low_bits(axis_bits));
  return {axis, static_cast<int64_t>(word & low_bits(size_bits)), (word & unsigned_mark) != 0,
          (word & axis_mark) != 0 ? Kind::element : static_cast<Kind>(axis)};
}

void IndexedAxis::refuse(std::string_view op, uint64_t index, std::string_view consequence) const {
  if (kind == Kind::singular || kind == Kind::indefinite) refuse_matrix(*this, op, index, consequence);
  require<IndexError>(kind != Kind::pivot,
                      "{}: the pivot {} names none of the {} rows; give the pivots from lu_factor{}", op,
                      static_cast<int64_t>(index), size, consequence);
  require<IndexError>(kind != Kind::offset,
                      "{}: the offset {} is below the one before it, or outside 0 to {}; give the bounds between the "
                      "groups, in order{}",
                      op, static_cast<int64_t>(index), size, consequence);
  require<IndexError>(kind != Kind::page,
                      "{}: the block table names the page {}, and the cache has {}; give a page from 0 to below that "
                      "for each key that a query sees{}",
                      op, static_cast<int64_t>(index), size, consequence);
  require<IndexError>(kind != Kind::length,
                      "{}: the length {} is outside 0 to {}; give how many of its places each sequence fills{}", op,
                      static_cast<int64_t>(index), size, consequence);
  fail<IndexError>("{}: {} is out of range for axis {} of size {}{}", op,
                   is_unsigned ? std::to_string(index) : std::to_string(static_cast<int64_t>(index)), axis, size,
                   consequence);
}

const ElementwiseOp offset_op{"index", {}, Domain::all, index_offset, {}, 6};
const ElementwiseOp check_op{"check", {}, Domain::all, {}, check, 2};
const ElementwiseOp fault_op{"check", {}, Domain::all, {}, fault_of, 1};
const ElementwiseOp first_fault_op{"check", {}, Domain::all, {}, first_of_two_faults, 1};
const ElementwiseOp is_fault_op{"check", {}, Domain::all, {}, [](Number a) { return Number{is_fault(a.real)}; }, 1};
const ElementwiseOp unless_fault_op{"check", {}, Domain::all, {}, unless_fault, 1};

// Nothing is rounded here. `rounds` is set because the order of the elements decides the result.
const Reduction first_fault_reduction{.name = "check",
                                      .combine = first_fault,
                                      .identity = [](DType /*dtype*/, int /*field*/) { return uint64_t{0}; },
                                      .project = as_fault,
                                      .rounds = true,
                                      .commutes = false};

Value sort_code(Value bits, DType dtype, bool descending) {
  const auto directed = [&](Value code) { return descending ? ~code : code; };
  if (!is_float(dtype)) return directed(is_signed(dtype) ? bits ^ sign_bit(dtype) : bits);
  // A compiler could turn a choice by the sign into a branch, which no processor can predict.
  const Value sign = ir::bits(bitcast(bits, signed_of_size(itemsize(dtype))) >> (bit_width(dtype) - 1));
  const Value magnitude = bits & (sign_bit(dtype) - 1);
  const Value code = ((magnitude ^ sign) - sign) ^ sign_bit(dtype);
  return select(magnitude > infinity_bits(dtype), low_bits(bit_width(dtype)), directed(code));
}

}  // namespace isobit::math
