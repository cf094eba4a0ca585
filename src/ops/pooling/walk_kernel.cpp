#include <numeric>

#include "ops/pooling/walk.h"

namespace isobit::ops::pooling {
namespace {

/// The number below `modulus` whose product with `a` leaves 1. The two have no common factor.
int64_t modular_inverse(int64_t a, int64_t modulus) {
  a %= modulus;
  return a <= 1 ? a : (1 + modulus * (a - modular_inverse(modulus, a))) / a;
}

Value quotient_down(Value a, ir::Input b) { return block::divide(a, b).first; }

/// Whether an index is from 0 to below `size`.
Value is_index_of(Value at, Value size) { return at.lanes() > 1 ? (at >= 0) & (at < size) : bits(at) < bits(size); }

Value both_hold(Value a, Value b) { return a.exists() ? a & b : b; }

/// Every other lane of two vectors laid end to end.
Value even_lanes(Value a, Value b) {
  std::vector<int> picks(a.lanes());
  for (int lane = 0; lane < length(picks); ++lane) picks[lane] = 2 * lane;
  return shuffle(a, b, picks);
}

/// One half of the lanes of two vectors, taken by turns.
Value zipped_half(Value a, Value b, int half) {
  const int lanes = a.lanes();
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = (half * lanes + lane) / 2 + lane % 2 * lanes;
  return shuffle(a, b, picks);
}

/// Whether the windows at these offsets from a cell hold one of its elements.
bool windows_hold(const std::vector<Window>& windows, const Shape& offsets, const Shape& element) {
  for (int axis = 0; axis < length(windows); ++axis) {
    const Window& window = windows[axis];
    const int64_t place = element[axis] + window.padding - offsets[axis] * window.stride;
    if (place < 0 || place >= window.extent() || place % window.dilation != 0) return false;
  }
  return true;
}

}  // namespace

Run elements_of(const Window& window, Value at, Value size, Value windows) {
  if (window.is_adaptive()) {
    const Value first = quotient_down(at * size, windows);
    return {first, block::divide_up((at + 1) * size, windows) - first};
  }
  const Value start = at * window.stride - window.padding;
  const Value first = start + block::divide_up(max(-start, 0), window.dilation) * window.dilation;
  return {first, block::divide_up(max(min(start + window.extent(), size) - first, 0), window.dilation),
          window.dilation};
}

Run windows_of(const Window& window, Value at, Value size, Value windows) {
  if (window.is_adaptive()) return elements_of(window, at, windows, size);
  const Value padded = at + window.padding;
  Value first = block::divide_up(max(padded - (window.extent() - 1), 0), window.stride);
  Value end = min(quotient_down(padded, window.stride) + 1, windows);
  // A dilated window holds the element only if the dilation divides its distance from the window's start.
  const int64_t common = std::gcd(window.stride, window.dilation);
  const int64_t step = window.dilation / common;
  if (common > 1) end = select(padded % common == 0, end, 0);
  if (step > 1) {
    const Value distance = convert(padded / common % step, int64);
    const Value residue = convert(distance * modular_inverse(window.stride / common, step) % step, at.dtype());
    first = first + (residue + step - first % step) % step;
  }
  return {first, block::divide_up(max(end - first, 0), step), step};
}

Walker::Walker(KernelBuilder& builder, const Walk& walk)
    : source_sizes(builder.arguments(walk.source_sizes, walk.schedule.index_dtype)),
      result_sizes(builder.arguments(walk.result_sizes, walk.schedule.index_dtype)),
      builder_(builder),
      walk_(walk),
      schedule_(walk.schedule) {}

void Walker::run(const Fold& fold) {
  const std::vector<Value> steps = builder_.arguments(walk_.steps, schedule_.index_dtype);
  if (!builder_.is_gpu()) {
    return block::for_each_vector(steps, index(walk_.steps_per_group), 0, 1,
                                  [&](const block::Site& site) { step(fold, site.at); });
  }
  const Point at = block::unravel({}, block::thread_iterations(builder_, 1, schedule_.index_dtype)[0], steps);
  builder_.if_then(at[0] < steps[0], [&] { step(fold, at); });
}

void Walker::step(const Fold& fold, std::vector<Value> at) {
  if (schedule_.along == WalkSchedule::Lanes::inner_channels) std::rotate(at.begin() + 1, at.end() - 1, at.end());
  Value& in_vectors = is_along_columns() ? at.back() : at[1];
  in_vectors = in_vectors * schedule_.lanes;
  sample_ = at[0];
  channel_ = at[1];
  const Point spatial(at.begin() + 2, at.end());
  schedule_.is_unrolled ? unroll(fold, spatial) : loop(fold, spatial);
}

Run Walker::run_along(int axis, Value at) const {
  const Window& window = walk_.windows[axis];
  return walk_.is_backward ? windows_of(window, at, result_sizes[axis], source_sizes[axis])
                           : elements_of(window, at, source_sizes[axis], result_sizes[axis]);
}

void Walker::loop(const Fold& fold, const Point& result) {
  std::vector<Run> runs(result.size());
  for (int axis = 0; axis < length(runs); ++axis)
    runs[axis] = fold.run ? fold.run(axis, result[axis]) : run_along(axis, result[axis]);
  const block::FieldsVariable state(fold.start(result));
  Tap tap{result};
  const std::function<void(int)> nest = [&](int axis) {
    if (axis == length(runs)) return state.set(fold.join(state.get(), fold.read(tap, result), tap, result));
    builder_.for_range(0, runs[axis].count, 1, [&](Value i) {
      tap.at[axis] = runs[axis].first + i * runs[axis].step;
      nest(axis + 1);
    });
  };
  nest(0);
  store_cell(result, Shape(result.size(), 1), {fold.finish ? fold.finish(state.get(), result) : state.get()});
}

/// A CPU branches round a tap unless `is_open`. A GPU guards its loads instead, so that they are all in flight at once.
Tap Walker::unrolled_tap(const Point& cell, const Shape& offsets, Value& is_open) const {
  Tap tap{cell};
  for (int axis = 0; axis < length(cell); ++axis) {
    const int64_t stride = walk_.is_backward ? 1 : walk_.windows[axis].stride;
    Value& at = tap.at[axis];
    at = at * stride + offsets[axis];
    if (is_along_columns() && axis + 1 == length(cell)) {
      tap.first_column = at;
      at = at + builder_.lane_numbers({at.dtype(), schedule_.lanes}) * stride;
    }
    Value& condition = builder_.is_gpu() || at.lanes() > 1 ? tap.is_inside : is_open;
    condition = both_hold(condition, is_index_of(at, source_sizes[axis]));
  }
  return tap;
}

void Walker::unroll(const Fold& fold, const Point& cell) {
  Shape widths;
  Shape tap_counts;
  std::vector<Shape> offsets;
  for (const Window& window : walk_.windows) {
    widths.push_back(cell_width(window, walk_.is_backward));
    tap_counts.push_back(length(offsets.emplace_back(tap_offsets(window, walk_.is_backward))));
  }
  std::vector<Point> results(layout::element_count(widths), cell);
  std::vector<block::FieldsVariable> states;
  for (Point& result : results) {
    const Shape within = layout::unravel(length(states), widths);
    if (is_along_columns()) result.back() = result.back() + builder_.lane_numbers({cell[0].dtype(), schedule_.lanes});
    for (int axis = 0; axis < length(cell); ++axis) result[axis] = result[axis] * widths[axis] + within[axis];
    states.emplace_back(fold.start(result));
  }
  for (int64_t number = 0; number < layout::element_count(tap_counts); ++number) {
    Shape own = layout::unravel(number, tap_counts);
    for (int axis = 0; axis < length(own); ++axis) own[axis] = offsets[axis][own[axis]];
    Value is_open;
    const Tap tap = unrolled_tap(cell, own, is_open);
    const auto take = [&] {
      const Fields read = fold.read(tap, {});
      for (int i = 0; i < length(results); ++i) {
        if (!walk_.is_backward || windows_hold(walk_.windows, own, layout::unravel(i, widths)))
          states[i].set(fold.join(states[i].get(), read, tap, results[i]));
      }
    };
    is_open.exists() ? builder_.if_then(is_open, take) : take();
  }
  std::vector<Fields> values(results.size());
  for (int i = 0; i < length(results); ++i)
    values[i] = fold.finish ? fold.finish(states[i].get(), results[i]) : states[i].get();
  store_cell(cell, widths, values);
}

void Walker::store_cell(const Point& cell, const Shape& widths, const std::vector<Fields>& values) const {
  const int together = is_along_columns() ? static_cast<int>(widths.back()) : 1;
  for (int first = 0; first < length(values); first += together) {
    const Shape within = layout::unravel(first, widths);
    Point at = cell;
    Value exists;
    for (int axis = 0; axis < length(at); ++axis) {
      at[axis] = at[axis] * widths[axis] + within[axis];
      if (within[axis] > 0) exists = both_hold(exists, at[axis] < result_sizes[axis]);
    }
    const auto store = [&] {
      for (int result = 0; result < length(walk_.results); ++result) {
        const WalkPort& port = walk_.results[result];
        std::vector<Value> columns(together);
        for (int i = 0; i < together; ++i) columns[i] = values[first + i][result];
        is_along_columns() ? store_row(port, at, columns) : store_at(port, address(port, at), columns[0]);
      }
    };
    exists.exists() ? builder_.if_then(exists, store) : store();
  }
}

void Walker::store_row(const WalkPort& port, const Point& first, const std::vector<Value>& columns) const {
  ir::Address to = address(port, first);
  to.guard = result_sizes.back() - first.back();
  const int width = length(columns);
  if (width == 1) return store_at(port, to, columns[0]);
  for (int i = 0; i < width; ++i) {
    if (width == 2) {
      store_at(port, to.from_lane(i * schedule_.lanes), zipped_half(columns[0], columns[1], i));
    } else {
      store_at(port, {to.memory, to.index + i, to.index.like(width), block::divide_up(to.guard - i, width)},
               columns[i]);
    }
  }
}

ir::Address Walker::address(const WalkPort& port, const Point& at) const {
  const std::vector<Value> strides = builder_.arguments(port.strides, schedule_.index_dtype);
  Value position = index(port.offset) + sample_ * strides[0];
  for (int axis = 0; axis < length(at); ++axis)
    position = position + (is_along_columns() && axis + 1 == length(at) ? at[axis] : at[axis] * strides[2 + axis]);
  const bool has_unit_channels = port.is_contiguous && !is_along_columns();
  return {.memory = port.memory,
          .index = position + (has_unit_channels ? channel_ : channel_ * strides[1]),
          .stride = port.is_contiguous || schedule_.lanes == 1 ? Value() : strides[1],
          .guard = schedule_.is_ragged ? index(walk_.channels) - channel_ : Value(),
          .hints = {.aligned = port.is_aligned}};
}

void Walker::store_at(const WalkPort& port, const ir::Address& to, Value value) const {
  value = splat(value, schedule_.lanes);
  if (port.is_paired) return block::store_interleaved(builder_, to, {value, value.like(0)});
  builder_.store(to, math::cast(value, builder_.kernel().memories[port.memory].dtype));
}

Value Walker::load_at(const WalkPort& port, const ir::Address& from) const {
  // A position that does not fit the index dtype becomes one that no element has.
  if (port.is_paired) {
    const auto [low, high] = block::load_interleaved(builder_, from, schedule_.lanes);
    return select(high == 0, low, -1);
  }
  const Value loaded = builder_.load(from, schedule_.lanes);
  if (loaded.dtype() == port.dtype) return math::cast(loaded, widened(port.dtype));
  return select((loaded >> 32) == 0, convert(loaded, port.dtype), -1);
}

/// Lanes outside the row load their neighbours in memory, and drop them. Only at the ends of the array is that unsafe.
Value Walker::load_columns(const WalkPort& port, const Tap& tap) const {
  const int lanes = schedule_.lanes;
  const int64_t stride = walk_.is_backward ? 1 : walk_.windows.back().stride;
  Point first = tap.at;
  first.back() = tap.first_column;
  const ir::Address from = address(port, first);
  const ir::Variable loaded(vector(widened(port.dtype), 0));
  const auto one_by_one = [&] {
    loaded.set(load_at(port, {port.memory, from.index - tap.first_column + tap.at.back(), {}, tap.is_inside}));
  };
  const auto at_once = [&] {
    loaded.set(stride == 2 ? even_lanes(load_at(port, from), load_at(port, from.from_lane(lanes)))
                           : load_at(port, {port.memory, from.index, stride > 1 ? from.index.like(stride) : Value()}));
  };
  const Value is_at_an_end =
      (from.index < index(port.offset)) | (from.index + (lanes * stride - 1) > index(port.last_position));
  builder_.if_then(is_at_an_end, one_by_one, at_once, ir::rare_branch);
  return select(tap.is_inside, loaded.get(), 0);
}

Value Walker::load(int source, const Tap& tap) const {
  const WalkPort& port = walk_.sources[source];
  if (is_along_columns()) return load_columns(port, tap);
  ir::Address from = address(port, tap.at);
  if (tap.is_inside.exists()) from.guard = tap.is_inside;
  return load_at(port, from);
}

}  // namespace isobit::ops::pooling
