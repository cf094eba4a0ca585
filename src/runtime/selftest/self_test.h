#pragma once

#include <optional>
#include <string>

#include "driver/driver.h"

namespace isobit::runtime {

/// What one of the self-test's kernels has shown.
struct Finding {
  /// The probes that gave wrong bits, with an example; empty if none did. Flushing does not count.
  std::string faults{};
  bool flushes_subnormals = false;
  /// See driver::Module::max_cluster_size.
  int max_cluster_size = 1;

  /// As the cache keeps it. The text is never empty.
  std::string to_text() const;
  static std::optional<Finding> from_text(const std::string& text);
};

struct Verdict {
  /// The faults in the probes that every device must pass.
  std::string faults{};
  bool flushes_subnormals = false;
  /// The faults in features that the device can do without, such as its matrix instructions.
  std::string feature_faults{};
  /// The driver's target without those features, and with no larger clusters than the device can place.
  Target target{};

  bool is_sound() const { return faults.empty() && !flushes_subnormals; }
  /// What it says of a device, such as "passes the self-test".
  std::string describe() const;
  /// The orders of a matmul that the device computes at its full speed, such as "tree, hopper".
  std::string describe_orders() const;
  /// The features that it leaves on, such as "look-back, clusters of 16"; empty if there are none.
  std::string describe_features() const;
};

/// Findings are kept on disk for each device, driver, compiler and version of the test.
enum class Recall : std::uint8_t { allowed, never };

/// Compares what compiled code gives with the interpreter's answers. Throws if the basic probes cannot be built or run,
/// or if a probe leaves the device unusable.
Verdict self_test(driver::Driver& driver, std::string_view compiler_identity, Recall recall);

}  // namespace isobit::runtime
