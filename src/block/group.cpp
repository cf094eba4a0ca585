#include "block/group.h"

#include "base/check.h"

namespace isobit::block {

ThreadBits combination(Value number, const Vectors& vectors, DType dtype) {
  Value sum = number.like(0);
  Vector seen = 0;
  for (int first = 0, last = 1; first < length(vectors); first = last++) {
    // Neighbouring bits that stay neighbours move together.
    const bool is_unit = std::has_single_bit(vectors[first]);
    while (is_unit && last < length(vectors) && vectors[last] == 2 * vectors[last - 1]) ++last;
    const Vector own = vectors[first] * static_cast<Vector>(low_bits(last - first));
    const Value part = ((number >> first) & low_bits(last - first)) * vectors[first];
    sum = (seen & own) == 0 ? sum + part : sum ^ part;
    seen |= own;
  }
  return {bitcast(sum, dtype), seen};
}

std::vector<Value> Group::indices(const Placement& placement, int axis, DType dtype) const {
  const Placement along = placement.seen_as({placement.shape[axis]}, {axis});
  const ThreadBits base = combination(along.threads, dtype);
  std::vector<Value> values(along.register_count());
  // One value for each index lets callers see which registers share it.
  const layout::Span span(along.registers);
  for (int number = 0; number < length(values); ++number) {
    const Vector index = layout::combination(along.registers, number);
    const auto first = static_cast<int>(*span.solve(index));
    values[number] = first < number ? values[first] : base.flipped(index);
  }
  return values;
}

Value Group::is_first_holder(const Placement& placement) const {
  layout::Span held(layout::independent(placement.registers));
  int repeating = 0;
  for (int bit = 0; bit < length(placement.threads); ++bit)
    repeating |= held.add(placement.threads[bit]) ? 0 : 1 << bit;
  return repeating == 0 ? Value() : (builder_.thread_id(int32) & repeating) == 0;
}

int Group::reserve(int bytes, bool for_panels) {
  invariant(for_panels || bytes <= plain_shared_bytes, "{} bytes do not fit in shared memory", bytes);
  if (memory_ < 0) memory_ = builder_.declare({ir::Memory::Space::shared, uint8});
  if (for_panels) builder_.make_dynamic(memory_);
  // A group that takes little shared memory leaves room for more groups.
  constexpr int modest_bytes = 20480;
  if (reserved_ > 0 && (for_panels || reserved_ + bytes > modest_bytes)) {
    builder_.barrier();
    reserved_ = 0;
  }
  const int start = reserved_;
  reserved_ += static_cast<int>(round_up(bytes, 16));
  builder_.grow(memory_, reserved_);
  return start;
}

}  // namespace isobit::block
