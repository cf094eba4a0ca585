#include "layout/view.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

namespace isobit::layout {
namespace {

/// The view's positions, in row-major order of its indices.
std::vector<int64_t> positions(const View& view) {
  std::vector<int64_t> all{view.offset};
  for (int axis = 0; axis < view.rank(); ++axis) {
    std::vector<int64_t> next;
    for (const int64_t start : all) {
      for (int64_t i = 0; i < view.shape[axis]; ++i) next.push_back(start + i * view.strides[axis]);
    }
    all = next;
  }
  return all;
}

/// A reshape of `size` elements, then sliced, broadcast and permuted.
View random_view(int64_t size, std::mt19937& random) {
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  Shape shape;
  for (int64_t left = size; left > 1 || shape.empty(); left /= shape.back()) {
    shape.push_back(1 + below(left));
    while (left % shape.back() != 0) ++shape.back();
  }
  View view = View::row_major(shape);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t start = below(3) == 0 ? below(view.shape[axis]) : 0;
    const int64_t step = std::array{1, 1, 1, 1, 2, -1, 0}[below(7)];
    view.offset += view.strides[axis] * (step < 0 ? view.shape[axis] - 1 : start);
    view.shape[axis] = ceil_div(view.shape[axis] - start, std::max<int64_t>(step, 1));
    view.strides[axis] *= step;
  }
  Axes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  return {permuted(view.shape, order), permuted(view.strides, order), view.offset};
}

TEST(View, ComposingIsLookingThroughBoth) {
  std::mt19937 random(1);
  int composed = 0;
  int splits = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const View inner = random_view(240, random);
    View outer = random_view(inner.size(), random);
    std::vector<int64_t> expected = positions(outer);
    const std::vector<int64_t> inner_positions = positions(inner);
    for (int64_t& position : expected) position = inner_positions[position];

    auto result = compose(outer, inner);
    for (; std::holds_alternative<Split>(result); result = compose(outer, inner), ++splits) {
      const auto [axis, size] = std::get<Split>(result);
      outer.shape.insert(outer.shape.begin() + axis + 1, size);
      outer.shape[axis] /= size;
      outer.strides.insert(outer.strides.begin() + axis, outer.strides[axis] * size);
    }
    if (const auto* view = std::get_if<View>(&result)) {
      ASSERT_EQ(positions(*view), expected) << "trial " << trial;
      ++composed;
    }
  }
  EXPECT_GT(composed, 10000);
  EXPECT_GT(splits, 1000);
}

TEST(View, MergingAxesKeepsEveryPosition) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const View view = random_view(240, random);
    View merged = view;
    merge_axes(merged.shape, std::array{&merged.strides}, 0, view.rank());
    ASSERT_EQ(positions(merged), positions(view));
    ASSERT_TRUE(!view.is_row_major() || merged.rank() <= 1);
  }
}

TEST(View, DenseMeansThatTheSpanIsFull) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    const View view = random_view(240, random);
    const std::vector<int64_t> all = positions(view);
    const std::set distinct(all.begin(), all.end());
    ASSERT_EQ(view.is_dense(),
              *distinct.begin() == view.offset && *distinct.rbegin() - view.offset + 1 == std::ssize(distinct));
  }
}

}  // namespace
}  // namespace isobit::layout
