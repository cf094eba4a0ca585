#include "harness.h"

namespace isobit::fuzz {

void write_seeds(const std::filesystem::path& corpus) {
  for (const DType dtype : all_dtypes) {
    for (const Array& x : samples(dtype)) save(corpus / fmt::format("{}-{}", dtype, x.shape().size()), x);
  }
}

void read_input(std::string_view input) {
  std::optional<Array> x;
  try {
    overwrite("input", input);
    x = load("input");
  } catch (const ValueError&) {
    return;
  }
  save("saved", *x);
  require(contents(load("saved")) == contents(*x), "saving and loading changed the array");
}

}  // namespace isobit::fuzz
