#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {

// clang-format off
CaseGroup fft_cases() {
  return {"fft", {
    {"fft", {complex64}, [](In x) { return fft::fft(x.tame({5, 120})); }},
    {"ifft_columns", {complex128}, [](In x) { return fft::ifft(x.tame({14, 9}), {.axis = 0, .norm = fft::Norm::ortho}); }},
    {"rfft_padded", {float32}, [](In x) { return fft::rfft(x.tame({3, 71}), {.n = 76}); }},
    {"irfft2", {complex64}, [](In x) { return fft::irfft2(x.tame({4, 3, 13})); }},
    {"fft_convolved", {complex64}, [](In x) { return fft::fft(x.tame({257})); }},
  }};
}
// clang-format on

}  // namespace isobit::conformance
