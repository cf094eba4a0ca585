#include "ops/random/generate.h"

#include <utility>

#include "isobit/creation.h"
#include "isobit/manipulation.h"
#include "ops/arguments.h"

namespace isobit::random {

Array generate(const math::ElementwiseOp& op, const Array& keys, const Shape& shape, const Draw& draw, DType dtype,
               const std::optional<Array>& parameter, const char* caller) {
  const char* name = caller != nullptr ? caller : op.name;
  require<TypeError>(keys.dtype() == uint64, "{}: a key is uint64, not {}; make one with random.key", name,
                     keys.dtype());
  Shape whole = keys.shape();
  whole.insert(whole.end(), shape.begin(), shape.end());
  ops::check_shape(name, whole);
  const int64_t size = layout::element_count(shape);
  require(draw.offset >= 0 && draw.offset <= index_limit - size,
          "{}: {} values from offset {} do not lie within indices 0 to 2^62; use another offset, or a new key", name,
          size, draw.offset);
  if (parameter) {
    require(
        layout::broadcast_shapes(parameter->shape(), whole) == whole,
        "{}: a parameter of shape {} does not broadcast to {}, which is the keys' shape and then the draw's; pass a "
        "shape that ends like the parameter's",
        name, parameter->shape(), whole);
  }

  const Device device = draw.device.value_or(keys.device());
  ops::check_dtype(name, dtype, device.impl());
  if (layout::element_count(whole) == 0) return zeros(whole, {dtype, device});
  Shape key_shape = keys.shape();
  key_shape.resize(whole.size(), 1);
  graph::Ref indices = graph::positions(draw.offset + size, device.impl());
  indices.view = {shape, layout::row_major_strides(shape), draw.offset};
  std::vector operands{reshape(keys.to_device(device), key_shape).impl(), std::move(indices)};
  if (parameter) operands.push_back(parameter->impl());
  for (graph::Ref& operand : operands) operand.view = layout::broadcast(operand.view, whole);
  return Array(graph::apply(op, std::move(operands), dtype));
}

}  // namespace isobit::random
