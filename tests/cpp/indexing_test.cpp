#include "devices.h"

namespace isobit {
namespace {

using Ints = std::vector<int64_t>;
using Indexing = testing::OnEveryDevice;

TEST_P(Indexing, ReadsAndStores) {
  Array x = reshape(arange(12), {3, 4});
  const Array rows = asarray(Ints{2, 0, 2});
  EXPECT_EQ((x[{rows, 1}].to_vector<int64_t>()), (Ints{9, 1, 9}));
  EXPECT_EQ((x[{-1, HostIndices{{3, 0}}}].to_vector<int64_t>()), (Ints{11, 8}));
  EXPECT_EQ(x[x > 9].to_vector<int64_t>(), (Ints{10, 11}));
  EXPECT_EQ(take(x, rows, 1).shape(), (Shape{3, 3}));

  x = x.at({rows, 0}).add(100);
  x = x.at({1, Slice{.stop = 2}}).set(-1);
  EXPECT_EQ((x[{Slice{}, 0}].to_vector<int64_t>()), (Ints{100, -1, 208}));
  EXPECT_EQ((topk(x[{Slice{}, 0}], 2).indices.to_vector<int64_t>()), (Ints{2, 0}));
  EXPECT_EQ(unique_counts(concat({rows, tiled(rows, {2})})).counts.to_vector<int64_t>(), (Ints{3, 6}));
}

TEST_P(Indexing, FailsWhenRead) {
  const Array x = arange(3);
  const Array bad = asarray(Ints{0, 3});
  EXPECT_THROW(take(x, HostIndices{{3}}), IndexError);
  const Array read = x[bad];
  EXPECT_THROW(read.to_vector<int64_t>(), IndexError);
  const Array stored = x.at({bad}).set(7);
  EXPECT_THROW(synchronize(), IndexError);
  EXPECT_EQ(stored.to_vector<int64_t>(), (Ints{0, 1, 2}));
}

TEST_P(Indexing, AKernelScatters) {
  const Kernel count("count", [](lang::Buffer cells, lang::Buffer grid) {
    lang::parallel_for(cells.dim(0), [&](const lang::Value& i) { grid(cells(i)) += i; });
  });
  Array grid = zeros({3}, {int64});
  count(asarray(Ints{2, 0, 2, 2}), grid);
  EXPECT_EQ(grid.to_vector<int64_t>(), (Ints{1, 0, 5}));
}

INSTANTIATE_TEST_SUITE_P(Devices, Indexing, ::testing::ValuesIn(testing::test_devices()));

}  // namespace
}  // namespace isobit
