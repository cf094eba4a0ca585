#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "isobit/dtype.h"
#include "isobit/error.h"
#include "isobit/shape.h"

namespace isobit {

/// Spells a shape as Python does: "(3, 4)".
std::string to_string(const Shape& shape);

namespace detail {
std::string format_message(fmt::string_view format, fmt::format_args values);
}

template <class E = ValueError, class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> format, const Values&... values) {
  throw E(detail::format_message(format, fmt::make_format_args(values...)));
}

/// Checks what the user controls. The message names the op, the values and a way out.
template <class E = ValueError, class... Values>
void require(bool holds, fmt::format_string<const Values&...> format, const Values&... values) {
  if (!holds) [[unlikely]] {
    fail<E>(format, values...);
  }
}

/// Checks what only a bug in isobit can break.
template <class... Values>
void invariant(bool holds, fmt::format_string<const Values&...> format, const Values&... values) {
  require<InternalError>(holds, format, values...);
}

/// Writes to standard error, once per distinct message.
void warn_once(const std::string& message);

}  // namespace isobit

template <>
struct fmt::formatter<isobit::DType> : formatter<std::string_view> {
  auto format(isobit::DType dtype, format_context& context) const {
    return formatter<std::string_view>::format(isobit::name(dtype), context);
  }
};

template <>
struct fmt::formatter<isobit::Shape> : formatter<std::string_view> {
  auto format(const isobit::Shape& shape, format_context& context) const {
    return formatter<std::string_view>::format(isobit::to_string(shape), context);
  }
};
