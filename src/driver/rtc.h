#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/platform.h"

namespace isobit::driver {

/// A run-time compiler with the calls of NVRTC, which hiprtc has too. It needs no GPU.
class Rtc {
 public:
  /// `name` starts the name of each of its functions.
  Rtc(platform::Library library, std::string name, std::vector<std::string> options)
      : library_(library), name_(std::move(name)), options_(std::move(options)) {}

  platform::Library::Symbol function(const std::string& suffix) const { return library_[(name_ + suffix).c_str()]; }
  std::pair<int, int> version() const;
  void add_option(std::string option) { options_.push_back(std::move(option)); }

  std::string identity() const;
  /// Gives the part of the program that has this name, such as "CUBIN".
  std::string compile(const std::string& source, const std::string& part) const;

 private:
  using Program = void*;

  std::string fetch(Program program, const std::string& part) const;

  platform::Library library_;
  std::string name_;
  std::vector<std::string> options_;
};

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
