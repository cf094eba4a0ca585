#include <cstdlib>

#include "base/files.h"
#include "harness.h"
#include "runtime/cache/disk.h"
#include "runtime/selftest/self_test.h"

// An input is read twice: as an entry's whole file, and, since no fuzzer finds a checksum, as what an entry holds.
namespace isobit::fuzz {
namespace {

using runtime::Finding;

runtime::CacheEntry entry() { return {"kernels", "a compiler", "a source"}; }

const std::filesystem::path& entry_file() {
  static const std::filesystem::path found = [] {
    setenv("ISOBIT_CACHE_DIR", "cache", 1);
    std::filesystem::remove_all("cache");
    entry().write("a marker");
    for (const auto& file : std::filesystem::recursive_directory_iterator("cache")) {
      if (file.is_regular_file() && read_file(file).ends_with("a marker")) return file.path();
    }
    fail("the cache wrote no entry");
  }();
  return found;
}

}  // namespace

void write_seeds(const std::filesystem::path& corpus) {
  const std::filesystem::path& file = entry_file();
  int count = 0;
  for (const Finding& finding : {Finding{}, Finding{"", true}, Finding{"add (first, 0x1)", false, 16}}) {
    overwrite(corpus / std::to_string(count++), finding.to_text());
    entry().write(finding.to_text());
    overwrite(corpus / std::to_string(count++), read_file(file));
  }
}

void read_input(std::string_view input) {
  overwrite(entry_file(), input);
  if (const auto held = entry().read()) {
    entry().write(*held);
    require(read_file(entry_file()) == input, "a file that the cache would not write was accepted");
  }

  if (input.empty()) return;
  entry().write(std::string(input));
  const std::string held = entry().read().value();
  require(held == input, "an entry came back changed");
  if (const auto finding = Finding::from_text(held)) require(finding->to_text() == held, "a finding came back changed");
}

}  // namespace isobit::fuzz
