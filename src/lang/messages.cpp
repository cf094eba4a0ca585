#include "lang/messages.h"

#include <fmt/args.h>

#include "base/check.h"
#include "base/dtypes.h"

namespace isobit::lang {

std::string Message::text() const {
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (const Value& value : values) {
    // A float gets the fewest digits that tell it from the others of its width.
    const bool is_narrow = part_dtype(value.dtype) != float64;
    const auto add = [&]<class T>(const T& number) {
      if constexpr (std::same_as<T, std::complex<double>>) {
        const std::complex<float> narrow(number);
        arguments.push_back(is_narrow ? fmt::format("({}{:+}j)", narrow.real(), narrow.imag())
                                      : fmt::format("({}{:+}j)", number.real(), number.imag()));
      } else if constexpr (std::same_as<T, double>) {
        is_narrow ? arguments.push_back(static_cast<float>(number)) : arguments.push_back(number);
      } else if constexpr (std::integral<T>) {
        arguments.push_back(number);
      }
    };
    std::visit(add, value.number.value());
  }
  try {
    return fmt::vformat(format, arguments);
  } catch (const fmt::format_error& error) {
    fail("the format \"{}\" does not fit its {} values: {}", format, values.size(), error.what());
  }
}

}  // namespace isobit::lang
