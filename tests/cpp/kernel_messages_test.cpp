#include "devices.h"

namespace isobit {
namespace {

class KernelMessages : public testing::OnEveryDevice {};

TEST_P(KernelMessages, ComeInTheOrderOfTheIterations) {
  const Kernel halve("halve", [](lang::Buffer x) {
    lang::parallel_for(x.dim(0), [&](lang::Value i) {
      lang::assert_that(x(i) > 0, "x({}) is {}", i, x(i));
      lang::print("{:.2f} {};", x(i), x(i) > 1);
      x(i) = x(i) / 2 - 0.6;
    });
  });
  Array x = asarray(std::vector{4.0F, 1.0F, 0.5F});
  ::testing::internal::CaptureStdout();
  halve(x);
  const std::vector<float> before = x.to_vector<float>();
  std::string failure;
  try {
    halve(x);
  } catch (const AssertionError& error) {
    failure = error.what();
  }
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "4.00 true;1.00 false;0.50 false;1.40 true;");
  EXPECT_EQ(failure, "halve: x(1) is -0.100000024; no array has changed");
  EXPECT_EQ(x.to_vector<float>(), before);
}

TEST_P(KernelMessages, RefuseAFormatThatDoesNotFit) {
  const Kernel kernel("kernel", [](lang::Buffer x) { lang::print("{} {}", x(0)); });
  EXPECT_THROW(kernel(zeros({1})), ValueError);
}

INSTANTIATE_TEST_SUITE_P(Devices, KernelMessages, ::testing::ValuesIn(testing::test_devices()));

}  // namespace
}  // namespace isobit
