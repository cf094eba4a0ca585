#pragma once

#include "driver/rtc.h"

namespace isobit::driver {

/// NVIDIA's run-time compiler, set up for one GPU.
class Nvrtc {
 public:
  /// Loads the newest NVRTC that a driver for CUDA `newest_major` can run and that compiles for compute capability
  /// `architecture`, as in 90. It comes from the loader's path, a toolkit or NVIDIA's wheel.
  Nvrtc(int newest_major, int architecture);

  std::string identity() const { return rtc_.identity(); }
  /// Clusters exchange values by `st.async`, which CUDA 12.0 lacks.
  bool has_clusters() const { return rtc_.version() >= std::pair(12, 1); }
  /// A cubin, or PTX for a GPU newer than the compiler.
  std::string compile(const std::string& source) const {
    return rtc_.compile(source, knows_architecture_ ? "CUBIN" : "PTX");
  }

 private:
  Rtc rtc_;
  bool knows_architecture_ = false;
};

}  // namespace isobit::driver
