#include "bindings.h"

namespace isobit::python {
namespace {

fft::Norm to_norm(const char* op, const std::optional<std::string>& name) {
  if (!name || name == "backward") return fft::Norm::backward;
  if (name == "ortho") return fft::Norm::ortho;
  if (name == "forward") return fft::Norm::forward;
  throw ValueError(std::string(op) + ": norm is 'backward', 'ortho' or 'forward', not '" + *name + "'");
}

/// A transform may make its table at the call, which takes a while if it is long.
Array recorded(const auto& function, const Array& x, const auto& options) {
  return without_gil([&, own = x] { return function(own, options); });
}

void bind_transform(nb::module_& module, const char* private_name, decltype(&fft::fft) function) {
  module.def(
      private_name,
      [=](const Array& x, std::optional<std::int64_t> n, std::int64_t axis, const std::optional<std::string>& norm) {
        return recorded(function, x, fft::Options{n, axis, to_norm(private_name + 1, norm)});
      },
      "x"_a, "n"_a.none(), "axis"_a, "norm"_a.none());
}

std::optional<Shape> to_optional_shape(const MaybeAxes& sizes) {
  return sizes ? std::optional(to_shape(*sizes)) : std::nullopt;
}

void bind_transform(nb::module_& module, const char* private_name, decltype(&fft::fftn) function) {
  module.def(
      private_name,
      [=](const Array& x, const MaybeAxes& lengths, const MaybeAxes& axes, const std::optional<std::string>& norm) {
        const fft::Norm chosen = to_norm(private_name + 1, norm);
        return recorded(function, x, fft::AxesOptions{to_optional_shape(lengths), to_optional_shape(axes), chosen});
      },
      "x"_a, "s"_a.none(), "axes"_a.none(), "norm"_a.none());
}

void bind_frequencies(nb::module_& module, const char* private_name,
                      Array (*function)(std::int64_t, double, const Placement&)) {
  module.def(
      private_name,
      [=](std::int64_t n, double spacing, const MaybeDType& dtype, const MaybeDevice& device) {
        const Placement placement{dtype, to_device(device)};
        return without_gil([&] { return function(n, spacing, placement); });
      },
      "n"_a, "d"_a, "dtype"_a.none(), "device"_a.none());
}

void bind_shift(nb::module_& module, const char* private_name, decltype(&fft::fftshift) function) {
  module.def(
      private_name,
      [=](const Array& x, const MaybeAxes& axes) {
        return launched([&] { return function(x, to_optional_shape(axes)); });
      },
      "x"_a, "axes"_a.none());
}

}  // namespace

void bind_fft(nb::module_& module) {
  bind_transform(module, "_fft", fft::fft);
  bind_transform(module, "_ifft", fft::ifft);
  bind_transform(module, "_rfft", fft::rfft);
  bind_transform(module, "_irfft", fft::irfft);
  bind_transform(module, "_hfft", fft::hfft);
  bind_transform(module, "_ihfft", fft::ihfft);
  bind_transform(module, "_fftn", fft::fftn);
  bind_transform(module, "_ifftn", fft::ifftn);
  bind_transform(module, "_rfftn", fft::rfftn);
  bind_transform(module, "_irfftn", fft::irfftn);
  bind_transform(module, "_hfftn", fft::hfftn);
  bind_transform(module, "_ihfftn", fft::ihfftn);
  bind_transform(module, "_fft2", fft::fft2);
  bind_transform(module, "_ifft2", fft::ifft2);
  bind_transform(module, "_rfft2", fft::rfft2);
  bind_transform(module, "_irfft2", fft::irfft2);
  bind_frequencies(module, "_fftfreq", fft::fftfreq);
  bind_frequencies(module, "_rfftfreq", fft::rfftfreq);
  bind_shift(module, "_fftshift", fft::fftshift);
  bind_shift(module, "_ifftshift", fft::ifftshift);
}

}  // namespace isobit::python
