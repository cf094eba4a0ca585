#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "base/platform.h"
#include "isobit/isobit.h"

namespace isobit::testing {

/// The devices in ISOBIT_TEST_DEVICES. One that is named and missing fails its tests; it is never skipped.
inline std::vector<std::string> test_devices() {
  std::istringstream list(platform::environment("ISOBIT_TEST_DEVICES").value_or("interp,interp-warp32,cpu,opencl"));
  std::vector<std::string> names;
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

/// Runs a test on each device, as the default one, with even small cases compiled.
class OnEveryDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { set_default_device(GetParam()); }

 private:
  OptionsScope compiled_{{.jit = Jit::always}};
};

}  // namespace isobit::testing
