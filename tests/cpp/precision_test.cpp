#include "devices.h"

namespace isobit {
namespace {

using lang::Buffer;
using lang::Value;
using lang::Variable;

TEST(Precision, VariablesOfAFloat64KernelLearnTheirDtype) {
  const Kernel sums("sums", [](Buffer x) {
    Variable harmonic(0.0);
    Variable total(0.0);
    lang::parallel_for(x.dim(0), [&](Value i) {
      harmonic += 1 / (i + 3);
      total += x(i);
    });
    lang::output(harmonic);
    lang::output(total);
    lang::output(harmonic * x(0));
    lang::output(lang::full({1}, 0, float64));
  });
  const std::vector<Array> results = sums(full({2}, 0.1, {.device = "interp"}));
  EXPECT_EQ(results[0].to_vector<double>()[0], 1.0 / 3 + 1.0 / 4);
  EXPECT_EQ(results[1].to_vector<float>()[0], 0.2F);
  EXPECT_EQ(results[2].dtype(), float32);
}

TEST(Precision, TheDefaultDtypeIsChosen) {
  const Array counts = arange(1, 3, 1, {.device = "interp"});
  EXPECT_THROW(full({1}, 1e300), OverflowError);
  EXPECT_EQ((counts * Scalar(0.1).with_64_bits()).to_vector<double>(), (std::vector{0.1, 0.2}));
  set_default_dtype(float64);
  const Array thirds = counts / 3;
  set_default_dtype(float32);
  EXPECT_EQ(thirds.to_vector<double>(), (std::vector{1.0 / 3, 2.0 / 3}));
  EXPECT_EQ(full({2}, thirds[0]).to_vector<double>(), std::vector(2, 1.0 / 3));
}

}  // namespace
}  // namespace isobit
