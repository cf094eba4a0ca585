#pragma once

#include <vector>

#include "ops/conv/geometry.h"

namespace isobit::ops {

/// With a stride, only some taps reach an element of the image. The elements that lie a multiple of the stride apart
/// share their taps, and are a *phase*. This is a run of neighbouring phases that can be computed together.
struct PhaseRun {
  /// The first element of its first phase.
  int64_t first;
  int64_t phases;
  /// In each phase.
  int64_t elements;
  int64_t taps;
  /// For the first phase. Each later phase has the next tap.
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  /// The position whose first tap reaches a phase's first element, and how far back each further tap's position is.
  int64_t first_position = 0;
  int64_t position_step = 1;
};

/// They cover each element of the axis once.
std::vector<PhaseRun> phase_runs(const ConvAxis& axis);

}  // namespace isobit::ops
