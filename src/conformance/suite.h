#pragma once

#include <span>

#include "conformance/cases.h"

namespace isobit::conformance {

/// Selects the cases and dtypes that the filters name. If they name no case, or no dtype, it keeps all of those.
std::vector<Group> choose_groups(std::span<const std::string> words);

struct Outcome {
  int passed = 0;
  /// A case is skipped if the device lacks a dtype that it needs.
  int skipped = 0;
  /// One line of text for each failure.
  std::vector<std::string> failures{};
};

/// Compares a device's results with the pinned digests.
Outcome run(const Group& group, const Device& device);

/// Computes the text of digests.inc on the interpreter.
std::string compute_digests();

}  // namespace isobit::conformance
