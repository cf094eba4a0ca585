#pragma once

#include "base/integers.h"

namespace isobit {

/// SplitMix64, which gives the self-test and the golden suite the same pseudorandom operands on every run.
class Noise {
 public:
  explicit Noise(uint64_t seed) : state_(seed) {}

  uint64_t word() {
    uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
  }
  int below(int bound) { return static_cast<int>(word() % bound); }

 private:
  uint64_t state_;
};

}  // namespace isobit
