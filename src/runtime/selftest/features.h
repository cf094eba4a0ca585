#pragma once

#include <span>

#include "runtime/selftest/probes.h"

namespace isobit::runtime {

/// Something that makes a device faster, and that it can do without. No bit of a result depends on it.
struct Feature {
  const char* name;
  bool (*is_in)(const Target& target);
  void (*turn_off)(Target& target);
  Probes (*probes)(const Target& target);
};

/// A feature may have several rows, and is turned off if any of them fails.
std::span<const Feature> features();

}  // namespace isobit::runtime
