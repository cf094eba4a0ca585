#include <utility>

#include "base/check.h"
#include "layout/placement.h"

namespace isobit::tile {

Layout::Layout(Shape shape, std::vector<Vectors> inputs) : shape_(std::move(shape)), inputs_(std::move(inputs)) {
  layout::check_powers_of_two("Layout", "the shape", shape_);
  std::size_t bits = 0;
  for (const Vectors& input : inputs_) {
    bits += input.size();
    for (const Shape& vector : input) {
      const auto fits = [](int64_t index, int64_t size) { return index >= 0 && index < size; };
      require(std::ranges::equal(vector, shape_, fits), "Layout: the vector {} is no coordinate in the shape {}",
              vector, shape_);
    }
  }
  require(bits <= 30, "Layout: {} vectors are past the limit of 30", bits);
}

Shape Layout::input_shape() const {
  Shape sizes;
  for (const Vectors& input : inputs_) sizes.push_back(int64_t{1} << input.size());
  return sizes;
}

Shape Layout::operator()(const Shape& place) const {
  const auto fits = [](int64_t number, int64_t size) { return number >= 0 && number < size; };
  require<IndexError>(std::ranges::equal(place, input_shape(), fits), "Layout: {} is no place among inputs of sizes {}",
                      place, input_shape());
  layout::Vector position = 0;
  for (int input = 0; input < length(inputs_); ++input) {
    for (int bit = 0; bit < length(inputs_[input]); ++bit) {
      if ((place[input] >> bit & 1) != 0) position ^= layout::pack(shape_, inputs_[input][bit]);
    }
  }
  return layout::unravel(position, shape_);
}

Layout compose(const Layout& outer, const Layout& inner) {
  require(inner.shape() == outer.input_shape(), "compose: the inner map gives {}, but the outer takes {}; swap them?",
          inner.shape(), outer.input_shape());
  std::vector<Layout::Vectors> inputs = inner.inputs();
  for (Layout::Vectors& input : inputs) {
    for (Shape& vector : input) vector = outer(vector);
  }
  return {outer.shape(), std::move(inputs)};
}

Layout invert(const Layout& layout) {
  const Shape& shape = layout.shape();
  layout::Span span;
  for (const Layout::Vectors& input : layout.inputs()) {
    for (const Shape& vector : input) span.add(layout::pack(shape, vector));
  }
  std::vector<Layout::Vectors> inputs(shape.size());
  for (int axis = 0; axis < length(shape); ++axis) {
    for (int bit = 0; bit < floor_log2(shape[axis]); ++bit) {
      const layout::Vector position = 1U << (layout::first_bit(shape, axis) + bit);
      std::optional<uint64_t> picks = span.solve(position);
      require(picks.has_value(), "invert: no place holds {}; add a vector that reaches it",
              layout::unravel(position, shape));
      Shape& place = inputs[axis].emplace_back();
      for (const int64_t size : layout.input_shape()) {
        place.push_back(static_cast<int64_t>(*picks % size));
        *picks /= size;
      }
    }
  }
  return {layout.input_shape(), std::move(inputs)};
}

}  // namespace isobit::tile
