#include "base/files.h"

#include <gtest/gtest.h>

#include "base/platform.h"
#include "isobit/creation.h"
#include "isobit/io.h"

namespace isobit {
namespace {

TEST(Files, SaveFollowsADanglingLinkAndRespectsAReadOnlyFile) {
  const platform::TemporaryFolder folder;
  const std::filesystem::path link = folder.path() / "latest";
  std::filesystem::create_symlink("step9", link);
  const Array x = asarray(std::vector<float>{1, 2}, {2}, "interp");
  save(link, x);
  EXPECT_TRUE(is_symlink(link));

  permissions(link, std::filesystem::perms::owner_read);
  EXPECT_THROW(save(link, x), FileError);
  EXPECT_THROW(save(link, NamedArrays{{"x", x}}), FileError);
  EXPECT_EQ(load(folder.path() / "step9", "interp").to_vector<float>(), x.to_vector<float>());
}

TEST(Files, AShardedCheckpointGivesWhatCanBeReadAndNamesTheRest) {
  const platform::TemporaryFolder folder;
  save(folder.path() / "first", NamedArrays{{"a", asarray(std::vector<float>{1}, {1}, "interp")}});
  std::string header = R"({"b": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [0, 1]}})";
  header.resize(80, ' ');
  write_file(folder.path() / "second", {std::string_view("\x50\0\0\0\0\0\0\0", 8), header, "?"});
  write_file(folder.path() / "model.safetensors.index.json", {R"({"weight_map": {"a": "first", "b": "second"}})"});

  Unread unread;
  EXPECT_EQ(load_safetensors(folder.path(), "interp", unread).at("a").to_vector<float>(), std::vector<float>{1});
  EXPECT_TRUE(unread.size() == 1 && unread.contains("b"));
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(load_safetensors(folder.path(), "interp").size(), 1U);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("'b' (it has the dtype \"F8_E5M2\""), std::string::npos);
}

}  // namespace
}  // namespace isobit
