#include "ops/conv/phases.h"

#include <map>
#include <numeric>

#include "base/integers.h"

namespace isobit::ops {

std::vector<PhaseRun> phase_runs(const ConvAxis& axis) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t tap_step = axis.stride / common;
  const int64_t phases = std::min(axis.stride, axis.size);
  std::map<int64_t, int64_t> first_taps;
  for (int64_t tap = 0; tap < std::min(axis.taps, tap_step); ++tap)
    first_taps[((tap * axis.dilation - axis.padding) % axis.stride + axis.stride) % axis.stride] = tap;

  std::vector<PhaseRun> runs;
  for (int64_t first = 0; first < phases; ++first) {
    PhaseRun own{.first = first, .phases = 1, .elements = ceil_div(axis.size - first, axis.stride), .taps = 0};
    if (const auto found = first_taps.find(first); found != first_taps.end()) {
      own.first_tap = found->second;
      own.taps = ceil_div(axis.taps - own.first_tap, tap_step);
      own.tap_step = tap_step;
      own.first_position = (first + axis.padding - own.first_tap * axis.dilation) / axis.stride;
      own.position_step = axis.dilation / common;
    }
    const auto goes_on = [&](const PhaseRun& run) {
      return run.elements == own.elements && run.taps == own.taps && run.first_position == own.first_position &&
             (own.taps == 0 || run.first_tap + run.phases == own.first_tap);
    };
    if (runs.empty() || !goes_on(runs.back())) {
      runs.push_back(own);
    } else {
      ++runs.back().phases;
    }
  }
  return runs;
}

}  // namespace isobit::ops
