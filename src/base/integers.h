#pragma once

#include <bit>
#include <cstdint>

namespace isobit {

using std::int64_t;
using std::uint64_t;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }
constexpr int64_t ceil_pow2(int64_t a) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(a))); }
constexpr int64_t floor_pow2(int64_t a) { return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(a))); }
constexpr int floor_log2(int64_t a) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(a))) - 1; }
constexpr uint64_t low_bits(int count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

/// A container's size as the `int` that axes, lanes and ids are counted in.
constexpr int length(const auto& container) { return static_cast<int>(container.size()); }

}  // namespace isobit
