#include "tile/loops.h"

namespace isobit::tile {

std::pair<Value, Value> divide(Value index, ir::Input divisor) {
  // Unsigned division is cheaper, and by a power of two it is a shift.
  const Value by = divisor.value.exists() ? divisor.value : index.like(divisor.number);
  const Value quotient = bitcast(bits(index) / bits(by), index.dtype());
  return {quotient, index - quotient * by};
}

std::vector<Value> unravel(std::vector<Value> at, Value position, std::span<const Value> sizes) {
  const int first = length(at);
  at.resize(sizes.size());
  for (int axis = length(at) - 1; axis > first; --axis) std::tie(position, at[axis]) = divide(position, sizes[axis]);
  if (length(at) > first) at[first] = position;
  return at;
}

void for_each_vector(std::span<const Value> sizes, Value chunk, int lanes, int rest_lanes,
                     const std::function<void(const Site&)>& visit) {
  ir::Builder& builder = chunk.builder();
  const auto walk = [&](const std::vector<Value>& outer, Value left, Value right) {
    const Value rest = lanes > 0 ? right - divide(right - left, lanes).second : left;
    if (lanes > 0)
      builder.for_range(left, rest, lanes, [&](Value at) { visit({unravel(outer, at, sizes), {}, lanes}); });
    builder.for_range(rest, right, rest_lanes,
                      [&](Value at) { visit({unravel(outer, at, sizes), right - at, rest_lanes}); });
  };
  Value total = chunk.like(1);
  for (const Value size : sizes) total = total * size;
  const Value start = builder.group_id(chunk.dtype()) * chunk;
  const Value end = min(start + chunk, total);
  if (sizes.size() == 1) return walk({}, start, end);

  const Value width = sizes.back();
  builder.for_range(divide(start, width).first, divide_up(end, width), 1, [&](Value row) {
    walk(unravel({}, row, sizes.first(sizes.size() - 1)), max(start - row * width, 0), min(end - row * width, width));
  });
}

std::vector<Value> thread_iterations(ir::Builder& builder, int count, DType dtype) {
  const int threads = builder.kernel().group_size;
  const Value first = builder.group_id(dtype) * (threads * count) + builder.thread_id(dtype);
  std::vector<Value> iterations(count);
  for (int i = 0; i < count; ++i) iterations[i] = first + i * threads;
  return iterations;
}

}  // namespace isobit::tile
