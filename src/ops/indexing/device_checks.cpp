#include "ops/indexing/device_checks.h"

#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/indexing/selection.h"

namespace isobit::ops {

graph::Checks check_values(const char* op, const Array& values, const Array& is_bad, math::IndexedAxis axis) {
  const Array word = astype(is_bad, uint64) * axis.word();
  const graph::Ref faults = graph::apply(math::fault_op, {word.impl(), values.impl()}, math::fault_dtype);
  const graph::Ref first = graph::reduce(math::first_fault_reduction, {faults}, math::fault_dtype,
                                         {static_cast<std::uint32_t>(low_bits(values.ndim()))}, {});
  return {op, first};
}

graph::Checks check_offsets(const char* op, const Array& offsets, int64_t size) {
  const Array places = arange(offsets.dim(-1), {int64, offsets.device()});
  const Array before = where(greater(places, 0), take_checked(offsets, maximum(places - 1, 0), offsets.ndim() - 1), 0);
  return check_values(op, offsets, less(offsets, before) | greater(offsets, size),
                      {.axis = 0, .size = size, .kind = math::IndexedAxis::Kind::offset});
}

}  // namespace isobit::ops
