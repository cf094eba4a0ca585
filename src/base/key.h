#pragma once

// The keys of caches. A struct goes into one whole, so that a field that is added later cannot be forgotten.

#include <algorithm>
#include <array>
#include <cstddef>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>

namespace isobit {

/// Equal values of such a type have equal bytes. A pointer stands for itself, so a key is never stored in a file.
template <class T>
concept KeyedByBytes = std::is_scalar_v<T> ||
                       (std::has_unique_object_representations_v<T> && std::is_aggregate_v<T> && !std::is_empty_v<T>);

/// It converts to anything, so the most of them that can initialise a struct is its number of fields.
struct AnyField {
  template <class T>
  operator T() const;
};

template <class T, std::size_t... numbers>
constexpr std::size_t count_fields(std::index_sequence<numbers...> /*tried*/) {
  if constexpr (requires { T{(void(numbers), AnyField{})..., AnyField{}}; }) {
    return count_fields<T>(std::make_index_sequence<sizeof...(numbers) + 1>());
  } else {
    return sizeof...(numbers);
  }
}

template <class... Values>
void append_key(std::string& key, const Values&... values);

/// Leaves the struct's padding out, since its bytes may be anything.
template <class T>
void append_fields(std::string& key, const T& whole) {
  constexpr std::size_t count = count_fields<T>({});
  static_assert(count <= 14 && (count > 0 || std::is_empty_v<T>), "group the fields into smaller structs");
#define ISOBIT_FIELDS(number, ...)     \
  if constexpr (count == (number)) {   \
    const auto& [__VA_ARGS__] = whole; \
    append_key(key, __VA_ARGS__);      \
  }
  ISOBIT_FIELDS(1, a)
  ISOBIT_FIELDS(2, a, b)
  ISOBIT_FIELDS(3, a, b, c)
  ISOBIT_FIELDS(4, a, b, c, d)
  ISOBIT_FIELDS(5, a, b, c, d, e)
  ISOBIT_FIELDS(6, a, b, c, d, e, f)
  ISOBIT_FIELDS(7, a, b, c, d, e, f, g)
  ISOBIT_FIELDS(8, a, b, c, d, e, f, g, h)
  ISOBIT_FIELDS(9, a, b, c, d, e, f, g, h, i)
  ISOBIT_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  ISOBIT_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  ISOBIT_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  ISOBIT_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  ISOBIT_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
#undef ISOBIT_FIELDS
}

/// Takes numbers, pointers, and any lists and structs of those.
template <class... Values>
void append_key(std::string& key, const Values&... values) {
  if constexpr ((KeyedByBytes<Values> && ...)) {
    std::array<char, (sizeof values + ...)> bytes;
    char* next = bytes.data();
    ((next = std::copy_n(reinterpret_cast<const char*>(&values), sizeof values, next)), ...);
    key.append(bytes.data(), bytes.size());
  } else if constexpr (sizeof...(Values) > 1) {
    (append_key(key, values), ...);
  } else if constexpr ((std::ranges::range<Values> && ...)) {
    const auto& list = (values, ...);
    append_key(key, static_cast<int>(list.size()));
    for (const auto& element : list) append_key(key, element);
  } else {
    append_fields(key, values...);
  }
}

}  // namespace isobit
