#pragma once

#include <optional>
#include <string>

#include "driver/driver.h"

namespace isobit::runtime {

struct Verdict {
  /// The probes that gave wrong bits, with an example; empty if none did. Flushing does not count.
  std::string faults{};
  bool flushes_subnormals = false;
  /// The same for its matrix instructions, which it then does without.
  std::string matrix_faults{};

  bool is_sound() const { return faults.empty() && !flushes_subnormals; }
  /// What it says of a device, such as "passes the self-test".
  std::string describe() const;

  /// As the cache keeps it. The text is never empty.
  std::string to_text() const;
  static std::optional<Verdict> from_text(const std::string& text);
};

/// A verdict is kept on disk for each device, driver, compiler and version of the test.
enum class Recall : std::uint8_t { allowed, never };

/// Compares what compiled code gives with the interpreter's answers. Throws if that code cannot be built or run.
Verdict self_test(driver::Driver& driver, std::string_view compiler_identity, Recall recall);

}  // namespace isobit::runtime
