#include "base/check.h"

#include <cstdio>
#include <mutex>
#include <set>

#include "base/text.h"

namespace isobit {

std::string to_string(const Shape& shape) {
  const std::string sizes = join(shape, ", ", [](std::int64_t size) { return std::to_string(size); });
  return "(" + sizes + (shape.size() == 1 ? ",)" : ")");
}

std::string detail::format_message(fmt::string_view format, fmt::format_args values) {
  return fmt::vformat(format, values);
}

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (given.insert(message).second) std::fprintf(stderr, "isobit: warning: %s\n", message.c_str());
}

}  // namespace isobit
