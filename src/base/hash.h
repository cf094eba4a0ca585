#pragma once

#include <string>
#include <string_view>

namespace isobit {

inline constexpr std::size_t hash_digits = 32;

/// Returns the 128-bit XXH3 hash in hexadecimal.
std::string hash(std::string_view bytes);

}  // namespace isobit
