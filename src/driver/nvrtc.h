#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/platform.h"

namespace isobit::driver {

/// NVIDIA's run-time compiler. It needs no GPU.
class Nvrtc {
 public:
  /// Loads the newest NVRTC that a driver for CUDA `newest_major` can run, from the loader's path, a toolkit or
  /// NVIDIA's wheel. It compiles for compute capability `architecture`, as in 90.
  Nvrtc(int newest_major, int architecture);

  std::string identity() const;
  /// A cubin, or PTX for a GPU newer than the compiler.
  std::string compile(const std::string& source) const;

 private:
  using Program = void*;

  platform::Library library_;
  int (*version_)(int*, int*) = library_["nvrtcVersion"];
  int (*architecture_count_)(int*) = library_["nvrtcGetNumSupportedArchs"];
  int (*architectures_)(int*) = library_["nvrtcGetSupportedArchs"];
  int (*create_)(Program*, const char*, const char*, int, const char* const*,
                 const char* const*) = library_["nvrtcCreateProgram"];
  int (*destroy_)(Program*) = library_["nvrtcDestroyProgram"];
  int (*compile_)(Program, int, const char* const*) = library_["nvrtcCompileProgram"];

  std::pair<int, int> version() const;
  /// The program's "CUBIN", "PTX" or "ProgramLog".
  std::string fetch(Program program, const std::string& part) const;

  std::vector<std::string> options_{"--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true",
                                    "--std=c++17"};
  bool knows_architecture_ = false;
};

}  // namespace isobit::driver
