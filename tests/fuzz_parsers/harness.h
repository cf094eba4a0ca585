#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "isobit/isobit.h"

namespace isobit::fuzz {

/// A harness defines these two. An exception that leaves either is a finding.
void write_seeds(const std::filesystem::path& corpus);
void read_input(std::string_view input);

inline void overwrite(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::vector<Array> samples(DType dtype) {
  const Array ramp = astype(arange(24), dtype);
  return {ramp, reshape(ramp, {2, 3, 4}), zeros({}, {dtype}), zeros({3, 0}, {dtype})};
}

/// Touches every element, and tells arrays apart.
inline std::string contents(const Array& x) {
  const HostView elements = x.to_host(Order::row_major);
  const std::string_view bytes(static_cast<const char*>(elements.data.get()), x.size() * itemsize(x.dtype()));
  return fmt::format("{} {} {}", x.dtype(), x.shape(), bytes);
}

}  // namespace isobit::fuzz
