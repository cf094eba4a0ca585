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

void dot(ir::Builder& builder, const Scratch& a, const Scratch& b, const Scratch& accumulators, const Shape& shape,
         int64_t depth, const DotRange& range, int lanes) {
  // Eight independent chains keep two fma units busy, and fit any processor's registers.
  const int width = static_cast<int>(std::min<int64_t>(2 * lanes, shape[1]));
  const int height = static_cast<int>(std::min<int64_t>(4, shape[0]));
  const auto index = [&](int64_t number) { return builder.constant({int64}, number); };
  const auto read = [](const Scratch& from, Value at, int count) {
    const Value x = from.load(at, count)[0];
    return math::cast(x, widened(x.dtype()));
  };
  builder.for_range(0, index(shape[0]), height, [&](Value row) {
    builder.for_range(0, index(shape[1]), width, [&](Value column) {
      const auto place = [&](int r) { return (row + r) * shape[1] + column; };
      Fields values(height);
      for (int r = 0; r < height; ++r) values[r] = read(accumulators, place(r), width);
      const FieldsVariable chains(values);
      const auto fetch = [&](Value k, int /*count*/) {
        for (int r = 0; r < height; ++r) values[r] = read(a, (row + r) * depth + k, 1);
        return std::vector<OperandPairs>{outer(values, {read(b, k * shape[1] + column, width)})};
      };
      extend_chains(range.order, chains, index(range.first), index(range.first + range.count), {1, fetch});
      values = chains.get();
      for (int r = 0; r < height; ++r) accumulators.store(place(r), {range.finish(values[r])});
    });
  });
}

}  // namespace isobit::block
