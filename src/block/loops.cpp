#include "block/loops.h"

namespace isobit::block {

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

void for_each_row(std::span<const Value> sizes, Value chunk, const RowWalk& walk) {
  ir::Builder& builder = chunk.builder();
  Value total = chunk.like(1);
  for (const Value size : sizes) total = total * size;
  const Value start = builder.group_id(chunk.dtype()) * chunk;
  const Value end = min(start + chunk, total);
  if (sizes.size() == 1) return walk({}, start, end);

  const Value width = sizes.back();
  const auto walk_rows = [&](std::vector<Value> outer, Value top, Value first, Value last) {
    outer.emplace_back();
    builder.for_range(first, last, 1, [&](Value row) {
      outer.back() = row - top;
      walk(outer, max(start - row * width, 0), min(end - row * width, width));
    });
  };
  const Value first = divide(start, width).first;
  const Value last = divide_up(end, width);
  if (sizes.size() == 2) return walk_rows({}, chunk.like(0), first, last);

  // A division for each row would take longer than a short row does.
  const Value height = sizes[sizes.size() - 2];
  builder.for_range(divide(first, height).first, divide_up(last, height), 1, [&](Value matrix) {
    const Value top = matrix * height;
    walk_rows(unravel({}, matrix, sizes.first(sizes.size() - 2)), top, max(first, top), min(last, top + height));
  });
}

void for_each_vector(std::span<const Value> sizes, Value chunk, int lanes, int rest_lanes,
                     const std::function<void(const Site&)>& visit, Value shift) {
  constexpr int vectors_in_long_row = 8;
  ir::Builder& builder = chunk.builder();
  const auto guarded = [&](const std::vector<Value>& outer, Value left, Value right) {
    builder.for_range(left, right, rest_lanes,
                      [&](Value at) { visit({unravel(outer, at, sizes), right - at, rest_lanes}); });
  };
  const auto walk = [&](const std::vector<Value>& outer, Value left, Value right) {
    if (lanes == 0) return guarded(outer, left, right);
    const Value first =
        shift.exists() ? left + select(right - left >= vectors_in_long_row * lanes, -(left + shift) & (lanes - 1), 0)
                       : left;
    const Value rest = right - divide(right - first, lanes).second;
    builder.for_range(first, rest, lanes, [&](Value at) { visit({unravel(outer, at, sizes), {}, lanes}); });
    if (!shift.exists()) return guarded(outer, rest, right);
    // Both ends share one copy of the code.
    builder.for_range(0, chunk.like(2), 1,
                      [&](Value end) { guarded(outer, select(end == 0, rest, left), select(end == 0, right, first)); });
  };
  for_each_row(sizes, chunk, walk);
}

void prefetch(ir::Builder& builder, const ir::Address& run, DType dtype, int lanes, int bytes_ahead) {
  constexpr int line_bytes = 64;
  const int size = itemsize(part_dtype(dtype));
  const Value first = run.index * (itemsize(dtype) / size);
  for (int byte = 0; byte < lanes * itemsize(dtype); byte += line_bytes)
    builder.prefetch(run.memory, first + (bytes_ahead + byte) / size);
}

std::vector<Value> thread_iterations(ir::Builder& builder, int count, DType dtype) {
  const int threads = builder.kernel().group_size;
  const Value first = builder.group_id(dtype) * (threads * count) + builder.thread_id(dtype);
  std::vector<Value> iterations(count);
  for (int i = 0; i < count; ++i) iterations[i] = first + i * threads;
  return iterations;
}

Value partition_point(Value first, Value last, const std::function<Value(Value)>& holds) {
  const ir::Variable low(first);
  const ir::Variable high(last);
  first.builder().while_loop([&] { return low.get() < high.get(); },
                             [&] {
                               const Value middle = (low.get() + high.get()) >> 1;
                               const Value is_before = holds(middle);
                               low.set(select(is_before, middle + 1, low.get()));
                               high.set(select(is_before, high.get(), middle));
                             });
  return low.get();
}

}  // namespace isobit::block
