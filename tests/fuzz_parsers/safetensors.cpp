#include "bridge/files.h"
#include "harness.h"

namespace isobit::fuzz {
namespace {

/// Nothing if the file is refused.
template <typename Read>
std::optional<std::invoke_result_t<Read>> attempt(Read read) {
  try {
    return read();
  } catch (const ValueError&) {
    return std::nullopt;
  } catch (const FileError&) {
    // An index may name any shard.
    return std::nullopt;
  }
}

}  // namespace

void write_seeds(const std::filesystem::path& corpus) {
  for (const DType dtype : all_dtypes) {
    if (dtype == complex128) continue;
    NamedArrays arrays;
    for (const Array& x : samples(dtype)) arrays.emplace(fmt::format("rank {}", x.shape().size()), x);
    save(corpus / name(dtype), arrays, {{"format", "pt"}, {"é\n", ""}});
  }
  save(corpus / "nothing", NamedArrays());
  overwrite(corpus / "index", R"({"metadata": {"total_size": 4}, "weight_map": {"rank 0": "saved"}})");
}

void read_input(std::string_view input) {
  overwrite("input", input);
  bridge::format_of("input");
  const auto metadata = attempt([] { return load_safetensors_metadata("input"); });
  const auto arrays = attempt([] { return load_safetensors("input"); });
  if (!metadata || !arrays) return;
  save("saved", *arrays, *metadata);
  require(load_safetensors_metadata("saved") == *metadata, "saving and loading changed the metadata");
  const NamedArrays again = load_safetensors("saved");
  for (const auto& [key, x] : *arrays)
    require(contents(again.at(key)) == contents(x), "saving and loading changed '{}'", key);
}

}  // namespace isobit::fuzz
