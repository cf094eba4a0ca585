#include "isobit/small_vector.h"

#include <gtest/gtest.h>

#include <random>

namespace isobit {
namespace {

/// Makes one of the changes that both kinds of vector know.
template <class Vector>
void change(Vector& values, unsigned choice, int number) {
  const auto place = values.begin() + number % (values.size() + 1);
  const std::vector<int> more(number % 5, number);
  switch (choice % 7) {
    case 0: values.push_back(values.empty() ? number : values.front()); break;
    case 1: values.insert(place, number); break;
    case 2: values.insert(place, more.begin(), more.end()); break;
    case 3: values.erase(place, values.end()); break;
    case 4: values.resize(number % 12, number); break;
    case 5: {
      Vector moved = std::move(values);
      values = Vector{number, 1, 2, 3, 4};
      std::swap(values, moved);
      break;
    }
    default: {
      Vector copy(number % 7);
      copy = values;
      values = Vector(copy);
    }
  }
}

TEST(SmallVector, ActsAsAVectorOnBothSidesOfItsInlineCapacity) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 500; ++trial) {
    SmallVector<int, 4> ours;
    std::vector<int> model;
    for (int step = 0; step < 20; ++step) {
      const unsigned choice = random();
      const auto number = static_cast<int>(random() % 1000);
      change(ours, choice, number);
      change(model, choice, number);
      ASSERT_EQ(static_cast<std::vector<int>>(ours), model);
    }
  }
}

TEST(SmallVector, IsOrderedAndChecksAt) {
  const SmallVector<int> values{2, 3};
  EXPECT_TRUE(values < (SmallVector<int>{2, 3, 0}));
  EXPECT_FALSE(values < (SmallVector<int>{1, 9}));
  EXPECT_EQ(values.at(1), 3);
  EXPECT_THROW(values.at(2), std::out_of_range);
}

}  // namespace
}  // namespace isobit
