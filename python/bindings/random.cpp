#include "bindings.h"

// isobit/random.py gives these their public names and signatures.
namespace isobit::python {

void bind_random(nb::module_& module) {
  nb::class_<random::Draw>(module, "_Draw")
      .def(
          "__init__",
          [](random::Draw* self, MaybeDType dtype, const MaybeDevice& device, std::int64_t offset) {
            new (self) random::Draw{dtype, to_device(device), offset};
          },
          "dtype"_a.none(), "device"_a.none(), "offset"_a);
  module.def(
      "_key", [](const Scalar& seed, const MaybeDevice& device) { return random::key(seed, to_device(device)); },
      "seed"_a, "device"_a.none());
  module.def("_split", [](const Array& key, std::int64_t count, std::int64_t offset) {
    return without_gil([=] { return random::split(key, count, offset); });
  });

  using Key = const Array&;
  using Draw = const random::Draw&;
  module.def("_bits", [](Key key, const Sizes& shape, Draw draw) { return random::bits(key, to_shape(shape), draw); });
  module.def("_normal",
             [](Key key, const Sizes& shape, Draw draw) { return random::normal(key, to_shape(shape), draw); });
  module.def("_uniform", [](Key key, const Sizes& shape, double low, double high, Draw draw) {
    return random::uniform(key, to_shape(shape), low, high, draw);
  });
  module.def("_integers", [](Key key, const Scalar& low, const Scalar& high, const Sizes& shape, Draw draw) {
    return random::integers(key, low, high, to_shape(shape), draw);
  });
}

}  // namespace isobit::python
