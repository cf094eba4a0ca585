#pragma once

#include <cstdint>
#include <optional>

#include "isobit/creation.h"

// Discrete Fourier transforms of any length, as NumPy defines them. docs/fft.md gives their order of operations.
namespace isobit::fft {

/// Which transform is divided by the length n: the inverse (`backward`), the forward one, or both by the root of n.
enum class Norm : std::uint8_t { backward, ortho, forward };

struct Options {
  /// The length of the transform. The input is cut, or padded with zeros, to fit it.
  std::optional<std::int64_t> n{};
  std::int64_t axis = -1;
  Norm norm = Norm::backward;
};

/// The transform along one axis. The result is complex, with the input's precision.
Array fft(const Array& x, const Options& options = {});
Array ifft(const Array& x, const Options& options = {});
/// The first n / 2 + 1 elements of the transform of a real array. The others are their conjugates.
Array rfft(const Array& x, const Options& options = {});
/// The inverse of `rfft`. From m elements it gives 2 (m - 1) real ones, unless `n` says otherwise.
Array irfft(const Array& x, const Options& options = {});
/// The real transform of a Hermitian signal, which is given by its first half.
Array hfft(const Array& x, const Options& options = {});
Array ihfft(const Array& x, const Options& options = {});

struct AxesOptions {
  /// The length along each of `axes`. A length of -1 is the input's own.
  std::optional<Shape> lengths{};
  /// The default is the last axes, as many as there are lengths, or else all.
  std::optional<Axes> axes{};
  Norm norm = Norm::backward;
};

/// The same transforms along several axes. The real ones halve the last of them.
Array fftn(const Array& x, const AxesOptions& options = {});
Array ifftn(const Array& x, const AxesOptions& options = {});
Array rfftn(const Array& x, const AxesOptions& options = {});
Array irfftn(const Array& x, const AxesOptions& options = {});
Array hfftn(const Array& x, const AxesOptions& options = {});
Array ihfftn(const Array& x, const AxesOptions& options = {});

/// For these, the default is the last two axes.
Array fft2(const Array& x, const AxesOptions& options = {});
Array ifft2(const Array& x, const AxesOptions& options = {});
Array rfft2(const Array& x, const AxesOptions& options = {});
Array irfft2(const Array& x, const AxesOptions& options = {});

/// The frequency of each element of a transform of `n` samples that are `spacing` apart.
Array fftfreq(std::int64_t n, double spacing = 1, const Placement& placement = {});
Array rfftfreq(std::int64_t n, double spacing = 1, const Placement& placement = {});
Array fftfreq(std::int64_t n, double spacing, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return fftfreq(n, spacing, Placement{dtype, device});
}
Array rfftfreq(std::int64_t n, double spacing, detail::BareDType auto dtype, std::optional<Device> device = {}) {
  return rfftfreq(n, spacing, Placement{dtype, device});
}

/// Rolls these axes, or all, so that the frequency 0 is in the middle.
Array fftshift(const Array& x, const std::optional<Axes>& axes = {});
Array ifftshift(const Array& x, const std::optional<Axes>& axes = {});

}  // namespace isobit::fft
