#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace isobit::io {

/// The format's own limit on a safetensors header. isobit applies it to a checkpoint's index too.
inline constexpr std::uint64_t most_json_bytes = 100'000'000;

/// Parses one object, with at most `deepest` levels below it. Errors call the text `subject`, as in "its header".
nlohmann::json parse_object(const std::string& text, std::string_view subject, int deepest);

}  // namespace isobit::io
