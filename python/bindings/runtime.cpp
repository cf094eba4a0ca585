#include "bridge/runtime.h"

#include <bit>
#include <list>

#include "bindings.h"

namespace isobit::python {
namespace {

Jit parse_jit(const std::string& name) {
  if (name == "auto") return Jit::automatic;
  if (name == "always") return Jit::always;
  if (name == "never") return Jit::never;
  throw ValueError("options: jit must be 'auto', 'always' or 'never', not '" + name + "'");
}

/// The scopes of the `with` blocks that this thread is in. One object may be entered twice, or on several threads.
thread_local std::list<OptionsScope> entered;

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "options",
                      "Sets how work is done inside a `with` block, on this thread. No option changes a bit.")
      .def(
          "__init__",
          [](Options* self, std::optional<bool> fusion, std::optional<int> threads,
             const std::optional<std::string>& jit, const std::optional<Stream>& stream) {
            new (self) Options{fusion, threads, jit ? std::optional(parse_jit(*jit)) : std::nullopt, stream};
          },
          nb::kw_only(), "fusion"_a = nb::none(), "threads"_a = nb::none(), "jit"_a = nb::none(),
          "stream"_a = nb::none())
      .def("__enter__", [](const Options& self) { entered.emplace_back(self); })
      .def("__exit__", [](const Options&, const nb::args&) {
        if (!entered.empty()) entered.pop_back();
      });
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device", "Where arrays live and kernels run. It equals its name.")
      .def(nb::init<std::string_view>(), "name"_a)
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("description", &Device::description, "The hardware, in words.")
      .def("_has", &Device::has)
      .def("__reduce__",
           [](const Device& self) { return nb::make_tuple(nb::type<Device>(), nb::make_tuple(self.name())); })
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& self) { return "Device('" + self.name() + "')"; })
      .def("__hash__", [](const Device& self) { return nb::hash(nb::cast(self.name())); })
      .def(
          "__eq__",
          [](const Device& self, nb::handle other) {
            return (nb::isinstance<Device>(other) || nb::isinstance<nb::str>(other)) &&
                   nb::str(other).equal(nb::cast(self.name()));
          },
          "other"_a.none());
  module.def("devices", &devices, "Every device on this machine that gives the right bits.");
  module.def("default_device", &default_device, "Where new arrays go when no device is named.");
  module.def(
      "set_default_device", [](const DeviceLike& device) { set_default_device(to_device(device)); }, "device"_a,
      "Sets where new arrays go, for every thread.");

  nb::class_<Stream>(module, "Stream", "A queue of work on one device. Choose it with `options(stream=...)`.")
      .def(
          "__init__",
          [](Stream* self, const MaybeDevice& device, std::optional<std::uintptr_t> handle) {
            if (!handle) {
              new (self) Stream(to_device(device));
            } else {
              new (self) Stream(device ? to_device(*device) : default_device(), std::bit_cast<void*>(*handle));
            }
          },
          "device"_a = nb::none(), nb::kw_only(), "handle"_a = nb::none(),
          "A new stream, or with `handle` a CUDA or HIP stream of yours, which must outlive this object.")
      .def_prop_ro(
          "handle", [](const Stream& self) { return std::bit_cast<std::uintptr_t>(self.handle()); },
          "The address of its CUDA or HIP stream. It is 0 on other devices.")
      .def_prop_ro("device", &Stream::device)
      .def("synchronize", &Stream::synchronize, nb::call_guard<ReleasedGil>(), "Waits for this stream's work.");
  module.def("synchronize", &synchronize, nb::call_guard<ReleasedGil>(), "Waits for all work launched so far.");
}

void bind_memory(nb::module_& module) {
  module.def(
      "set_memory_limit",
      [](std::optional<std::int64_t> limit, const MaybeDevice& device) { set_memory_limit(limit, to_device(device)); },
      "limit"_a.none(), nb::kw_only(), "device"_a = nb::none(), nb::call_guard<ReleasedGil>(),
      "Sets the most bytes that isobit may take on a device, or with None lifts the limit. Needing more is a "
      "MemoryError.");
  module.def("release_memory", &release_memory, nb::call_guard<ReleasedGil>(),
             "Gives the memory that no array uses back to the system, on every device. Returns how many bytes.");
}

void bind_insight(nb::module_& module) {
  nb::class_<Stats>(module, "Stats", "Totals for this process, over all devices.")
      .def_ro("compiles", &Stats::compiles, "Kernels that a compiler built.")
      .def_ro("cache_hits", &Stats::cache_hits, "Kernels that came from the disk cache instead.")
      .def_ro("launches", &Stats::launches, "Kernels run, compiled or interpreted.")
      .def_ro("allocated_bytes", &Stats::allocated_bytes, "Bytes ever given to arrays and temporaries.")
      .def_ro("live_bytes", &Stats::live_bytes, "Bytes that they hold now.")
      .def_ro("peak_bytes", &Stats::peak_bytes, "The most that they have held at once.")
      .def("__repr__", [](const Stats& s) {
        return nb::str(
                   "Stats(compiles={}, cache_hits={}, launches={}, allocated_bytes={}, live_bytes={}, peak_bytes={})")
            .format(s.compiles, s.cache_hits, s.launches, s.allocated_bytes, s.live_bytes, s.peak_bytes);
      });
  module.def("stats", &stats, "A snapshot of the counters.");

  nb::class_<KernelInfo>(module, "KernelInfo", "One fused kernel, or one op that has launches of its own.")
      .def_ro("name", &KernelInfo::name)
      .def_prop_ro(
          "shape", [](const KernelInfo& self) { return to_tuple(self.shape); },
          "What it iterates over, with axes merged.")
      .def_ro("inputs", &KernelInfo::inputs)
      .def_ro("outputs", &KernelInfo::outputs)
      .def_ro("launches", &KernelInfo::launches, "The schedule of each launch. A long reduction takes more than one.")
      .def(
          "source", [](const KernelInfo& self, std::string_view target) { return self.source(target); }, "target"_a,
          "Its source for 'cpu', 'cuda', 'hip', 'metal' or 'opencl', on any machine, or its 'ir'.")
      .def("__repr__", nb::overload_cast<const KernelInfo&>(&to_string));
  nb::class_<Explanation>(module, "Explanation", "The kernels that evaluating some arrays would run.")
      .def_prop_ro("kernels", [](const Explanation& self) { return self.kernels; })
      .def_prop_ro(
          "ops", [](const Explanation& self) { return self.ops; },
          "The ops that are no fused kernel, such as sorts, scatters and users' kernels.")
      .def_ro("routines", &Explanation::routines, "The names of those ops.")
      .def("__repr__", nb::overload_cast<const Explanation&>(&to_string));
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_devices(module);
  bind_options(module);
  bind_memory(module);
  bind_insight(module);
  module.def("_require_stack", [] { require_stack(); });
}

}  // namespace isobit::python
