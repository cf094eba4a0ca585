#include "block/scratch.h"

#include <utility>

#include "block/folds.h"
#include "math/number.h"

namespace isobit::block {

Scratch::Scratch(const Fields& model, int64_t elements, ir::Memory::Space space) : builder_(&model[0].builder()) {
  for (const Value field : model) {
    dtypes_.push_back(field.dtype());
    memories_.push_back(builder_->declare({space, stored_dtype(field.dtype()), static_cast<int>(elements)}));
  }
}

Fields Scratch::load(Value element, int lanes, Value stride) const { return load({-1, element, stride}, lanes); }

Fields Scratch::load_aligned(Value element, int lanes) const {
  return load({.memory = -1, .index = element, .hints = {.aligned = true}}, lanes);
}

Fields Scratch::load(ir::Address address, int lanes) const {
  Fields values(memories_.size());
  for (int field = 0; field < length(values); ++field) {
    address.memory = memories_[field];
    values[field] = math::cast(builder_->load(address, lanes), dtypes_[field]);
  }
  return values;
}

void Scratch::store(Value element, const Fields& values, Value guard) const {
  for (int field = 0; field < length(values); ++field) {
    builder_->store({memories_[field], element, {}, guard}, math::cast(values[field], stored_dtype(dtypes_[field])));
  }
}

void Scratch::reduce(const Combine& combine, int64_t outer, int64_t count, int64_t inner, int lanes) const {
  for (int64_t results = outer * inner * count / 2; results >= outer * inner; results /= 2) {
    const int width = static_cast<int>(std::min<int64_t>(lanes, inner > 1 ? inner : results));
    builder_->for_range(0, builder_->constant({int64}, results), width, [&](Value to) {
      const Value from = to + (to & -inner);
      const Fields left = load(from, width);
      const Fields right = load(from + (inner > 1 ? inner : width), width);
      store(to, inner > 1 ? combine(left, right) : fold_neighbours(combine, left, right));
    });
  }
}

CarryStack::CarryStack(Fields identity, int width, int64_t most_leaves, Combine merge)
    : identity_(std::move(identity)),
      width_(width),
      levels_(identity_, width * (floor_log2(most_leaves) + 1)),
      merge_(std::move(merge)) {}

void CarryStack::push(Value count, Value column, const Fields& leaf) {
  const FieldsVariable subtree(leaf);
  const Value place = climb(
      count, column, [](Value bits) { return (bits & 1) != 0; },
      [&](Value /*bits*/, Value at) { subtree.set(merge_(subtree_at(at), subtree.get())); });
  levels_.store(place, subtree.get());
}

void CarryStack::for_each_subtree(Value count, Value column, const std::function<void(const Fields&)>& visit) const {
  climb(
      count, column, [](Value bits) { return bits != 0; },
      [&](Value bits, Value at) { bits.builder().if_then((bits & 1) != 0, [&] { visit(subtree_at(at)); }); });
}

Fields CarryStack::total(Value count, Value column) {
  const FieldsVariable tail(identity_);
  climb(
      count, column, [](Value bits) { return bits != 0; },
      [&](Value bits, Value at) {
        bits.builder().if_then((bits & 1) != 0, [&] { tail.set(merge_(subtree_at(at), tail.get())); },
                               [&] { tail.set(merge_(tail.get(), identity_)); });
      });
  return tail.get();
}

Value CarryStack::climb(Value count, Value column, Value (*goes_on)(Value),
                        const std::function<void(Value, Value)>& visit) const {
  const ir::Variable bits(count);
  const ir::Variable place(column);
  count.builder().while_loop([&] { return goes_on(bits.get()); },
                             [&] {
                               visit(bits.get(), place.get());
                               bits.set(bits.get() >> 1);
                               place.set(place.get() + width_);
                             });
  return place.get();
}

ScratchDot::ScratchDot(ir::Builder& builder, DType dtype, int lanes)
    : builder_(builder),
      dtype_(dtype),
      lanes_(lanes),
      rows_({builder.constant({dtype}, 0)}, most_rows * most_depth),
      strip_({builder.constant({dtype}, 0)}, 2 * lanes * most_depth) {}

Value ScratchDot::widen(Value x, int lanes) const { return math::splat({math::cast(x, dtype_)}, lanes).real; }

void ScratchDot::pack_strip(const Operands& operands, Value first, int depth, Value column, int width) const {
  const int side = std::min({lanes_, width, operands.is_b_transposed ? depth : width});
  builder_.for_range(0, index(width), side, [&](Value j) {
    builder_.for_range(0, index(depth), operands.is_b_transposed ? side : 1, [&](Value k) {
      if (!operands.is_b_transposed)
        return strip_.store(k * width + j, {widen(operands.b(first + k, column + j, 1, side), side)});
      Fields square(side);
      for (int i = 0; i < side; ++i) square[i] = widen(operands.b(first + k, column + j + i, 0, side), side);
      square = transpose(square);
      for (int i = 0; i < side; ++i) strip_.store((k + i) * width + j, {square[i]});
    });
  });
}

void ScratchDot::add(const Operands& operands, const Scratch& accumulators, const Shape& shape,
                     const DotRange& range) const {
  // A block takes half of the registers, of which there are 32 where they have 16 lanes. A matrix unit's order needs
  // three for each accumulator.
  const bool is_tall = lanes_ >= 16 && range.order.unit == nullptr && itemsize(dtype_) <= 4;
  const auto height = static_cast<int>(std::min<int64_t>(is_tall ? most_rows : most_rows / 2, shape[0]));
  const auto width = static_cast<int>(std::min<int64_t>(2 * lanes_, shape[1]));
  const auto depth = static_cast<int>(std::min<int64_t>(most_depth, range.count));
  const int lanes = std::min(lanes_, width);
  const int along = std::min(lanes_, depth);

  const auto add_block = [&](Value first, Value row, Value column) {
    builder_.for_range(0, index(depth), along, [&](Value k) {
      for (int r = 0; r < height; ++r)
        rows_.store(k + r * most_depth, {widen(operands.a(row + r, first + k, 1, along), along)});
    });
    const auto place = [&](int i) { return (row + i * lanes / width) * shape[1] + column + i * lanes % width; };
    Fields values(height * width / lanes);
    for (int i = 0; i < length(values); ++i) values[i] = accumulators.load(place(i), lanes)[0];
    const FieldsVariable chains(values);
    const auto fetch = [&](Value k, int /*count*/) {
      Fields lefts(height);
      Fields rights(width / lanes);
      for (int r = 0; r < height; ++r) lefts[r] = rows_.load(k + r * most_depth, 1)[0];
      for (int j = 0; j < length(rights); ++j) rights[j] = strip_.load(k * width + j * lanes, lanes)[0];
      return std::vector<OperandPairs>{outer(lefts, rights)};
    };
    extend_chains(range.order, chains, index(0), index(depth), {1, fetch});
    values = chains.get();
    for (int i = 0; i < length(values); ++i) accumulators.store(place(i), {range.finish(values[i])});
  };
  builder_.for_range(range.first, index(range.first + range.count), depth, [&](Value first) {
    builder_.for_range(0, index(shape[1]), width, [&](Value column) {
      pack_strip(operands, first, depth, column, width);
      builder_.for_range(0, index(shape[0]), height, [&](Value row) { add_block(first, row, column); });
    });
  });
}

}  // namespace isobit::block
