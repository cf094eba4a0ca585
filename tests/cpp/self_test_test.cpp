#include "runtime/self_test.h"

#include <gtest/gtest.h>

namespace isobit::runtime {
namespace {

TEST(Verdict, ComesBackFromItsText) {
  const std::string text = Verdict{"contraction", true, "mfma"}.to_text();
  EXPECT_EQ(text, "1contraction\nmfma");
  EXPECT_EQ(Verdict::from_text(text).value_or(Verdict{}).to_text(), text);
}

TEST(Verdict, MalformedTextGivesNone) {
  for (const char* text : {"", "\n", "0", "0contraction", "2\n"})
    EXPECT_FALSE(Verdict::from_text(text).has_value()) << text;
}

}  // namespace
}  // namespace isobit::runtime
