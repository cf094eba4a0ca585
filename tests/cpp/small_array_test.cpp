#include "devices.h"

namespace isobit {
namespace {

using lang::SmallArray;

class SmallArrays : public testing::OnEveryDevice {};

TEST_P(SmallArrays, LoadRowsOfEachWidthAndReduceThem) {
  const Kernel move("move", [](lang::Buffer x, lang::Value dt) {
    lang::SmallVariable total(SmallArray::full(load(x, {0}).shape(), 0, x.dtype()));
    lang::parallel_for(x.dim(0), [&](const lang::Value& p) {
      const SmallArray row = load(x, {p});
      store(x, {p}, where(row > 2, row + dt * row(-1), 0));
      total += row;
    });
    output(total.get());
  });
  Array pairs = reshape(arange(0.0, 6.0), {3, 2});
  EXPECT_EQ(move(pairs, 2)[0].to_vector<float>(), (std::vector<float>{6, 9}));
  EXPECT_EQ(pairs.to_vector<float>(), (std::vector<float>{0, 0, 0, 9, 14, 15}));
  Array triples = ones({2, 3});
  EXPECT_EQ(move(triples, 2)[0].to_vector<float>(), (std::vector<float>{2, 2, 2}));
  Array wide = ones({1, 2000});
  EXPECT_THROW(move(wide, 2), ValueError);
}

TEST_P(SmallArrays, HaveTheBitsOfTheArrayFunctions) {
  const Kernel algebra("algebra", [](lang::Buffer given) {
    const SmallArray m = load(given);
    output(matmul(inv(m), matrix_transpose(m)));
    output(cross(m[0], SmallArray{1, 2, 0.5}));
    output(vector_norm(m));
  });
  const Array m = random::normal(random::key(0), {3, 3});
  const std::vector<Array> results = algebra(m);
  EXPECT_EQ(digest(results[0]), digest(matmul(linalg::inv(m), matrix_transpose(m))));
  EXPECT_EQ(digest(results[1]), digest(linalg::cross(m[0], asarray(std::vector<float>{1, 2, 0.5}))));
  EXPECT_EQ(digest(results[2]), digest(vector_norm(m)));
}

TEST_P(SmallArrays, TakeRunTimeIndicesThatAreChecked) {
  const Kernel look_up("look_up", [](lang::Buffer at, lang::Buffer out) {
    const lang::Buffer primes = lang::table({4}, {2, 3, 5, 7}, int32);
    lang::parallel_for(at.dim(0), [&](const lang::Value& i) {
      const lang::Buffer marks = lang::full({8}, 0, int32);
      marks(primes(at(i))) = 1;
      const SmallArray rows{{10, 20}, {30, 40}, {50, 60}};
      add_to(out, {0}, rows[at(i)] + argmax(load(marks)));
    });
  });
  Array out = zeros({1, 2}, {int32});
  look_up(arange(3), out);
  EXPECT_EQ(out.to_vector<int>(), (std::vector{100, 130}));
  EXPECT_THROW(look_up(arange(4), out), IndexError);
}

TEST_P(SmallArrays, LeaveTilesTheirOwnFunctions) {
  using namespace lang;
  using namespace tile;
  const Kernel count("count", [](Buffer out) {
    programs({1}, {}, [&](const lang::Indices& /*at*/) {
      const Variable ones(full(Shape{4}, 1, int32));
      const Value joined = concat({ones, broadcast_to(astype(2, int32), {4})}, 0);
      out(0) = sum(ones) + max(permute_dims(ones, {0})) + sum(joined);
    });
  });
  Array out = isobit::zeros({1}, int64);
  count(out);
  EXPECT_EQ(out.item<int64_t>(), 17);
}

INSTANTIATE_TEST_SUITE_P(Devices, SmallArrays, ::testing::ValuesIn(testing::test_devices()));

}  // namespace
}  // namespace isobit
