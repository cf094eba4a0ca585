#pragma once

#include <functional>
#include <span>

#include "runtime/selftest/probes.h"

namespace isobit::runtime {

/// Something that makes a device faster, and that it can do without. No bit of a result depends on it.
struct Feature {
  std::string_view name;
  std::function<bool(const Target&)> is_in;
  std::function<void(Target&)> turn_off;
  std::function<Probes(const Target&)> probes;
};

/// Each matrix instruction is a feature of its own, under the name of its unit.
std::span<const Feature> features();

}  // namespace isobit::runtime
