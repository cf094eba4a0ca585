#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "bindings.h"

namespace isobit::python {

void bind_files(nb::module_& module) {
  using Path = std::filesystem::path;
  const nb::call_guard<ReleasedGil> released;
  nb::enum_<detail::Format>(module, "_Format")
      .value("npy", detail::Format::npy)
      .value("npz", detail::Format::npz)
      .value("safetensors", detail::Format::safetensors);
  module.def("_format_of", &detail::format_of, released);
  module.def("_write_whole", [](const Path& path, const nb::bytes& bytes) {
    without_gil([&, whole = std::string_view(bytes.c_str(), bytes.size())] { detail::write_whole(path, whole); });
  });

  module.def(
      "_load_npy", [](const Path& path, const MaybeDevice& device) { return load(path, to_device(device)); }, "path"_a,
      "device"_a.none(), released);
  module.def(
      "_parse_npy",
      [](const nb::bytes& bytes, const Path& name, const MaybeDevice& device) {
        return without_gil([&, whole = std::string_view(bytes.c_str(), bytes.size())] {
          return detail::parse_npy(whole, name, to_device(device));
        });
      },
      "contents"_a, "name"_a, "device"_a.none());
  module.def("_check_npy_header", [](const nb::bytes& start, const Path& name) {
    detail::check_npy_header({start.c_str(), start.size()}, name);
  });
  module.def("_save_npy", [](const Path& path, const Array& x) { without_gil([&, x] { save(path, x); }); });

  module.def(
      "_load_safetensors",
      [](const Path& path, const MaybeDevice& device) { return load_safetensors(path, to_device(device)); }, "path"_a,
      "device"_a.none(), released);
  module.def("_load_safetensors_metadata", &load_safetensors_metadata, released);
  module.def(
      "_save_safetensors",
      [](const Path& path, const NamedArrays& arrays, const std::map<std::string, std::string>& metadata) {
        save(path, arrays, metadata);
      },
      released);
}

}  // namespace isobit::python
