#include "ops/linalg/eig/team.h"

#include <cmath>

#include "math/floats.h"

namespace isobit::ops::orthogonal {
namespace {

double headroom(Value like) { return std::ldexp(1.0, like.dtype() == float32 ? 40 : 480); }

/// Either square root. That of a negative number has a positive imaginary part.
Number some_root(const Number& z) {
  const Value scale = unit_scale(largest_part(z));
  const Value modulus = sqrt(add_square(z * scale, scale.like(0))) / scale;
  const Value larger = sqrt((modulus + abs(z.real)) * 0.5);
  const Value smaller = select(larger == 0, 0, z.imag / (larger + larger));
  return select_number(z.real < 0, {smaller, larger}, {larger, smaller});
}

}  // namespace

Number Planes::load(Value row, Value column, Value guard, int lanes) const {
  if (!is_complex_) return parts_.load(row, column, guard, lanes);
  return {parts_.load(2 * row, column, guard, lanes).real, parts_.load(2 * row + 1, column, guard, lanes).real};
}

void Planes::store(Value row, Value column, const Number& x, Value guard) const {
  parts_.store(is_complex_ ? 2 * row : row, column, {math::never_nan(x.real)}, guard);
  if (is_complex_) parts_.store(2 * row + 1, column, {math::never_nan(x.imag)}, guard);
}

EigTeam::EigTeam(KernelBuilder& of_builder, DType of_dtype, const EigMemories& of_memories, Value of_size, Value groups)
    : builder(of_builder),
      dtype(of_dtype),
      complex_dtype(part_dtype(dtype) == float32 ? complex64 : complex128),
      memories(of_memories),
      has_vectors(memories.eigenvectors.exists()),
      size(of_size),
      matrix(builder.group() / groups),
      width(has_vectors ? 2 * size : size),
      work(builder, memories.work, dtype, matrix),
      notes(builder, memories.notes, dtype, matrix),
      ledger_(builder, memories.ledger, int32, matrix),
      number_(builder.group() % groups * builder.threads() + builder.thread_id(int64)),
      count_(groups * builder.threads()) {}

void EigTeam::for_each(Value first, Value end, int lanes, const std::function<void(Value)>& visit) const {
  builder.for_range(first + number_ * lanes, end, count_ * lanes, visit);
}

void EigTeam::alone(const std::function<void()>& steps) const { builder.if_then(number_ == 0, steps); }

Value EigTeam::two_to(Value power) const {
  const DType real = part_dtype(dtype);
  return math::power_of_two(convert(power, signed_of_size(itemsize(real))), real);
}

Value EigTeam::scale() const { return notes.load(index(scale_note), index(0)).real; }

void EigTeam::set_scale(Value scale) const {
  notes.store(index(scale_note), index(0), number_like(zero_of(builder, dtype), scale));
}

double EigTeam::tiny() const { return std::ldexp(1.0, part_dtype(dtype) == float32 ? -80 : -900); }
double EigTeam::epsilon() const { return std::ldexp(1.0, -fraction_bits(part_dtype(dtype))); }

Number ReflectorScale::up(const Number& x) const { return x * unit_ * unit_.like(headroom(unit_)); }
Value ReflectorScale::down(Value x) const { return x * (1 / headroom(x)) / unit_; }

Number quotient(const Number& a, const Number& b) {
  const Value scale = unit_scale(largest_part(b));
  const Number divisor = b * scale;
  return a * conjugate(divisor) / add_square(divisor, scale.like(0)) * scale;
}

BlockEigenvalues::BlockEigenvalues(const EigTeam& team, Value first_row) {
  std::array<Number, 4> block;
  Value largest = zero_of(team.builder, team.dtype).real;
  for (int i = 0; i < 4; ++i) {
    block[i] = as_complex(team.work.load(first_row + i / 2, first_row + i % 2));
    largest = max(largest, largest_part(block[i]));
  }
  const Value scale = unit_scale(largest);
  for (Number& element : block) element = element * scale;
  const auto& [a, b, c, d] = block;

  const Number half_gap = (a - d) * scale.like(0.5);
  const Number product = b * c;
  const Number root = some_root(multiply_add(half_gap, half_gap, product));
  // The sign that avoids cancellation.
  const Number gap = half_gap + select_number((conjugate(half_gap) * root).real < 0, -root, root);
  const Number move = select_number(largest_part(gap) == 0, zero_like(gap), quotient(product, gap));
  first = a + move;
  second = d - move;
  if (!is_complex(team.dtype)) {
    const Number upper{(a.real + d.real) * 0.5, root.imag};
    const Value is_pair = root.imag != 0;
    first = select_number(is_pair, upper, as_complex({first.real}));
    second = select_number(is_pair, conjugate(upper), as_complex({second.real}));
  }
  first = first / scale;
  second = second / scale;
  vector = {gap, c};
}

}  // namespace isobit::ops::orthogonal
