#pragma once

#include <algorithm>
#include <array>
#include <string>

namespace isobit::fusion {

/// Adds numbers and addresses to the key that a kernel is found by.
void append_bytes(std::string& key, const auto&... fields) {
  std::array<char, (sizeof fields + ...)> bytes;
  char* next = bytes.data();
  ((next = std::copy_n(reinterpret_cast<const char*>(&fields), sizeof fields, next)), ...);
  key.append(bytes.data(), bytes.size());
}

}  // namespace isobit::fusion
