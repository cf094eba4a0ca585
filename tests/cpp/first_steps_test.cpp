// What a newcomer writes first. The texts and the digests are those that Python gives.
#include <cmath>
#include <limits>
#include <span>

#include "devices.h"

namespace isobit {
namespace {

class FirstSteps : public ::testing::Test {
 protected:
  void SetUp() override { set_default_device("interp"); }

  static std::string printed(const auto& value) { return (std::ostringstream() << value).str(); }
  static void expect_text(const Array& x, const std::string& text) {
    EXPECT_EQ(printed(x), "Array(" + text + ", device='interp')");
  }
};

TEST_F(FirstSteps, ListsGetTheDtypesOfPython) {
  expect_text(asarray({1.0, 2.0}), "[1., 2.], dtype=float32");
  expect_text(asarray({1, 2.5}), "[1. , 2.5], dtype=float32");
  expect_text(asarray({7}), "[7], dtype=int64");
  expect_text(asarray(7), "7, dtype=int64");
  expect_text(asarray({true, false}), "[ True, False], dtype=bool");
  expect_text(asarray({{1}, {20}}), "[[ 1],\n       [20]], dtype=int64");
  expect_text(asarray({1, 2, 3, 4}, {2, 2}, uint8), "[[1, 2],\n       [3, 4]], dtype=uint8");
  EXPECT_EQ(asarray({0.1}, float64).item<double>(), 0.1);
  EXPECT_EQ(asarray({{}, {}}).shape(), (Shape{2, 0}));
  EXPECT_THROW(asarray({{1, 2}, {3}}), ValueError);
  EXPECT_THROW(asarray({{1, 2}, 3}), ValueError);
  EXPECT_THROW(asarray({1, {2}}), ValueError);
  EXPECT_THROW(asarray({300}, uint8), OverflowError);
}

TEST_F(FirstSteps, EveryCreationFunctionTakesABareDtype) {
  const Array x = zeros({2}, {});
  const Array key = random::key(0);
  EXPECT_EQ(x.dtype(), float32);
  for (const Array& made : {zeros({2}, float64),
                            ones({2}, float64),
                            empty({2}, float64),
                            full({2}, 3, float64),
                            full({2}, x[0], float64),
                            zeros_like(x, float64),
                            ones_like(x, float64),
                            empty_like(x, float64),
                            full_like(x, 3, float64),
                            arange(2, float64),
                            arange(1, 3, float64),
                            arange(0, 1, 0.5, float64),
                            linspace(0, 1, 2, float64),
                            eye(2, float64)[0],
                            eye(1, 2, float64)[0],
                            asarray(x, float64),
                            asarray(std::vector{1, 2}, float64),
                            fft::fftfreq(2, 1, float64),
                            fft::rfftfreq(2, 1, float64),
                            random::normal(key, {2}, float64),
                            random::uniform(key, {2}, float64),
                            random::uniform(key, {2}, -1, 1, float64)}) {
    EXPECT_EQ(printed(made.shape()) + printed(made.dtype()) + printed(made.device()), "(2,)float64interp");
  }
  EXPECT_EQ(random::integers(key, 0, 9, {2}, uint8).dtype(), uint8);
  EXPECT_EQ(random::bits(key, {2}, uint8).dtype(), uint8);
  EXPECT_EQ(ones({2}, int8, "cpu").device(), Device("cpu"));
}

TEST_F(FirstSteps, ArraysPrintAsInPython) {
  const double inf = std::numeric_limits<double>::infinity();
  expect_text(transpose(asarray({{0.1, 2}, {-3, 4}})), "[[ 0.1, -3. ],\n       [ 2. ,  4. ]], dtype=float32");
  expect_text(asarray({1.0 / 3, -inf, std::nan("")}, float64), "[0.33333333,       -inf,        nan], dtype=float64");
  expect_text(asarray({1e-5, 12.5}), "[1.00e-05, 1.25e+01], dtype=float32");
  expect_text(asarray({0.1, 0.333}, float16), "[0.1  , 0.333], dtype=float16");
  expect_text(asarray({0.1}, bfloat16), "[0.10009766], dtype=bfloat16");
  expect_text(asarray({std::complex(1.5, -2.0), std::complex(0.0, 0.25)}), "[1.5-2.j  , 0. +0.25j], dtype=complex64");
  expect_text(zeros({2, 0}, uint8), "[], dtype=uint8");
  expect_text(ones({2, 1, 1}, int8), "[[[1]],\n\n       [[1]]], dtype=int8");
  expect_text(arange(1001), "[   0,    1,    2, ...,  998,  999, 1000], dtype=int64");
  expect_text(arange(19),
              "[ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16,\n       17, 18], dtype=int64");
  EXPECT_EQ(printed(asarray(2.0).item()) + printed(asarray(true).item()) + printed(Shape{}), "2.0True()");
}

TEST_F(FirstSteps, TheDigestIsThatOfPython) {
  EXPECT_EQ(digest(Array()), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  // Every length up to three blocks, so every amount of padding.
  std::string all;
  for (int size = 0; size <= 192; ++size) all += digest(flip(arange(size, uint8)));
  EXPECT_EQ(digest(asarray(all)), "6d4bae49af1fec8bad3035f0b77eefce615fb24e03aba4316af5218fddbbbbed");
}

TEST_F(FirstSteps, AnArrayMayBeDeclaredBeforeItIsAssigned) {
  std::vector<Array> layers(2);
  layers[1] = ones({3});
  EXPECT_EQ(layers[0].shape(), Shape{0});
  EXPECT_EQ(sum(layers[1]).item<int>(), 3);

  Array captured;
  std::vector arguments{ones({3})};
  const auto own = compile([](std::vector<Array>& xs) {
    std::vector<Array> results(1);
    results[0] = xs[0] * 2;
    return results;
  });
  const auto leaky = compile([&](std::vector<Array>& xs) { return std::vector{captured = xs[0] * 2}; });
  EXPECT_EQ(sum(own(arguments)[0]).item<int>(), 6);
  EXPECT_THROW(leaky(arguments), TypeError);
}

TEST_F(FirstSteps, WrapTakesSpansAndVectors) {
  std::vector<float> values{1, 2, 3, 4};
  copy_to(wrap(std::span(values).first(2)), sum(wrap(values, {2, 2}), 1));
  EXPECT_EQ(values, (std::vector<float>{3, 7, 3, 4}));
  EXPECT_THROW(copy_to(wrap(std::span<const float>(values)), 0), ValueError);
  EXPECT_THROW(wrap(values, {5}), ValueError);
}

}  // namespace
}  // namespace isobit
