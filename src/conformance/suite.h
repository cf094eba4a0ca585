#pragma once

#include <span>

#include "conformance/cases.h"

namespace isobit::conformance {

/// The groups, with the cases and dtypes that the words name; of whichever kind they name none, all. Throws ValueError.
std::vector<Group> choose_groups(std::span<const std::string> words);

struct Outcome {
  int passed = 0;
  /// The device lacks their dtypes.
  int skipped = 0;
  /// A line for each.
  std::vector<std::string> failures{};
};

/// Compares a device's results with the pinned digests.
Outcome run(const Group& group, const Device& device);

/// The text of digests.inc, from the interpreter.
std::string compute_digests();

}  // namespace isobit::conformance
