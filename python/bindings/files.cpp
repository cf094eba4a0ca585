#include "bridge/files.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "bindings.h"

namespace isobit::python {
namespace {

using Path = std::filesystem::path;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// A file that is being written by the rules of `save`. Unless `finish` is called, the old file stays.
struct Draft {
  int descriptor;
  std::function<void()> finish;
};

Draft start_file(const Path& path) {
  const auto file = std::make_shared<OutputFile>(path);
  return {file->descriptor(), [file] { file->finish(); }};
}

/// Python makes every call here. A call back into it would abort the process if a daemon thread were ended inside.
void bind_npz(nb::module_& module) {
  using bridge::NpzReader;
  const nb::call_guard<ReleasedGil> released;
  nb::class_<NpzReader>(module, "_NpzReader")
      .def(
          "__init__",
          [](NpzReader* self, const Path& archive, const MaybeDevice& device) {
            new (self) NpzReader(without_gil([&] { return NpzReader(archive, to_device(device)); }));
          },
          "archive"_a, "device"_a.none())
      .def_ro_static("start_bytes", &NpzReader::start_bytes)
      .def_ro_static("piece_bytes", &NpzReader::piece_bytes)
      .def("add", [](NpzReader& self, const std::string& name, std::int64_t size,
                     const nb::bytes& start) { return self.add(name, size, view_of(start)); })
      .def("allocate", &NpzReader::allocate, released)
      .def("append", [](NpzReader& self, const nb::bytes& piece) { without_gil([&] { self.append(view_of(piece)); }); })
      .def("take", &NpzReader::take, released)
      .def("close", &NpzReader::close);

  module.def("_npy_parts", [](const Array& x) {
    const auto parts = without_gil([x] { return bridge::npy_parts(x); });
    return std::pair(nb::bytes(parts.first.data(), parts.first.size()), parts.second);
  });
  nb::class_<Draft>(module, "_Draft")
      .def_ro("descriptor", &Draft::descriptor)
      .def(
          "finish", [](const Draft& self) { self.finish(); }, released)
      .def("close", [](Draft& self) { self.finish = nullptr; });
  module.def("_start_file", &start_file, released);
}

}  // namespace

void bind_files(nb::module_& module) {
  const nb::call_guard<ReleasedGil> released;
  nb::enum_<bridge::FileFormat>(module, "_Format")
      .value("npy", bridge::FileFormat::npy)
      .value("npz", bridge::FileFormat::npz)
      .value("safetensors", bridge::FileFormat::safetensors);
  module.def("_format_of", &bridge::format_of, released);
  module.def("_describe_unread", &bridge::describe_unread);
  bind_npz(module);

  module.def(
      "_load_npy", [](const Path& path, const MaybeDevice& device) { return load(path, to_device(device)); }, "path"_a,
      "device"_a.none(), released);
  module.def("_save_npy", [](const Path& path, const Array& x) { without_gil([&, x] { save(path, x); }); });

  module.def(
      "_load_safetensors",
      [](const Path& path, const MaybeDevice& device) {
        std::pair<NamedArrays, Unread> both;
        both.first = load_safetensors(path, to_device(device), both.second);
        return both;
      },
      "path"_a, "device"_a.none(), released);
  module.def("_load_safetensors_metadata", &load_safetensors_metadata, released);
  module.def(
      "_save_safetensors",
      [](const Path& path, const NamedArrays& arrays, const std::map<std::string, std::string>& metadata) {
        save(path, arrays, metadata);
      },
      released);
}

}  // namespace isobit::python
