#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace isobit::io {

/// Of a safetensors header, by the format's own rule, and of a checkpoint's index.
inline constexpr std::uint64_t most_json_bytes = 100'000'000;

/// Parses one object, with at most `deepest` levels below it. A ValueError calls the text `subject`, as in "its
/// header".
nlohmann::json parse_object(const std::string& text, std::string_view subject, int deepest);

}  // namespace isobit::io
