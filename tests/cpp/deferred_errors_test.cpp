#include <thread>

#include "devices.h"

namespace isobit {
namespace {

using DeferredErrors = testing::OnEveryDevice;

std::string next_error() try {
  synchronize();
  return "";
} catch (const IndexError& error) {
  return error.what();
}

TEST_P(DeferredErrors, NameTheirLinesAndStayWithTheirThread) {
  const Array outside = full({1}, 7);
  const int first_line = __LINE__ + 1;
  Array x = arange(3).at({outside}).set(1);
  x = x.at({outside}).add(1);
  std::thread([&] { EXPECT_EQ(x.to_vector<int64_t>(), (std::vector<int64_t>{0, 1, 2})); }).join();
  for (const int line : {first_line, first_line + 1})
    EXPECT_NE(next_error().find("deferred_errors_test.cpp:" + std::to_string(line)), std::string::npos);
  EXPECT_EQ(next_error(), "");
}

TEST_P(DeferredErrors, OutliveTheirThread) {
  Array x = arange(3);
  std::thread([&] { x = x.at({full({1}, 7)}).set(1); }).join();
  EXPECT_NO_THROW(arange(1).item());
  EXPECT_THROW(x.to_vector<int64_t>(), IndexError);
  EXPECT_EQ(next_error(), "");
}

TEST(DeferredErrorsDeathTest, ArePrintedAtTheExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto store_and_exit = [] {
    set_default_device("interp");
    eval(arange(3) * 2);
    const Array x = arange(3).at({full({2}, 7) + 1}).set(1);
    std::exit(0);
  };
  EXPECT_EXIT(store_and_exit(), ::testing::ExitedWithCode(0), "store: 8 is out of range");
}

INSTANTIATE_TEST_SUITE_P(Devices, DeferredErrors, ::testing::ValuesIn(testing::test_devices()));

}  // namespace
}  // namespace isobit
