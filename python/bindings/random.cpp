#include "bindings.h"

namespace isobit::python {
namespace {

/// Holds the functions of isobit/random.py.
struct Random {};

using Key = Late<Array>;

Array to_key(const char* op, Key key) {
  if (nb::isinstance<Array>(key.object)) return nb::cast<Array>(key.object);
  throw TypeError(std::string(op) + ": the first argument is a key, not " + nb::inst_name(key.object).c_str() +
                  "; make one with random.key(seed)");
}

/// Binds a function with the keywords of `random::Draw` after its own arguments.
void bind_draw(nb::class_<Random>& holder, const char* name, const char* summary, auto draw, const auto&... arguments) {
  holder.def_static(name, draw, summary, "key"_a, arguments..., "dtype"_a = nb::none(), "device"_a = nb::none(),
                    "offset"_a = 0);
}

using MaybeShape = std::optional<Sizes>;

std::optional<Shape> to_maybe_shape(const MaybeShape& shape) {
  return shape ? std::optional(to_shape(*shape)) : std::nullopt;
}

/// Binds a draw that takes one parameter.
template <class Parameter>
void bind_parametric(nb::class_<Random>& holder, const char* name, const char* parameter, const char* summary,
                     Array (*draw)(const Array&, const Parameter&, const std::optional<Shape>&, const random::Draw&)) {
  bind_draw(
      holder, name, summary,
      [=](Key key, const Parameter& given, const MaybeShape& shape, MaybeDType dtype, const MaybeDevice& device,
          std::int64_t offset) {
        return draw(to_key(name, key), given, to_maybe_shape(shape), {dtype, to_device(device), offset});
      },
      nb::arg(parameter), "shape"_a = nb::none(), nb::kw_only());
}

}  // namespace

void bind_random(nb::module_& module) {
  using Offset = std::int64_t;
  nb::class_<Random> holder(module, "_Random");
  holder.def_static(
      "key", [](const Scalar& seed, const MaybeDevice& device) { return random::key(seed, to_device(device)); },
      "seed"_a, nb::kw_only(), "device"_a = nb::none(),
      "The key with the bits of an integer from -2**63 to 2**64 - 1.");
  holder.def_static(
      "split",
      [](Key key, std::int64_t count, Offset offset) {
        return without_gil([=, parent = to_key("split", key)] { return random::split(parent, count, offset); });
      },
      "key"_a, "num"_a = 2, nb::kw_only(), "offset"_a = 0,
      "`num` new keys, along a last axis. They are independent of each other, and of what `key` itself draws.");
  holder.def_static(
      "categorical",
      [](Key key, const Array& logits, Offset offset) {
        return random::categorical(to_key("categorical", key), logits, offset);
      },
      "key"_a, "logits"_a, nb::kw_only(), "offset"_a = 0,
      "For each row of the last axis, a position that is drawn with the probabilities softmax(logits). With a key for "
      "each row, a row's draw is the same in any batch. `offset` counts rows.");

  bind_draw(
      holder, "bits", "Unsigned integers with every bit random; uint32 by default.",
      [](Key key, const Sizes& shape, MaybeDType dtype, const MaybeDevice& device, Offset offset) {
        return random::bits(to_key("bits", key), to_shape(shape), {dtype, to_device(device), offset});
      },
      "shape"_a = nb::tuple(), nb::kw_only());
  bind_draw(
      holder, "normal", "Floats with mean 0 and variance 1.",
      [](Key key, const Sizes& shape, MaybeDType dtype, const MaybeDevice& device, Offset offset) {
        return random::normal(to_key("normal", key), to_shape(shape), {dtype, to_device(device), offset});
      },
      "shape"_a = nb::tuple(), nb::kw_only());
  bind_draw(
      holder, "uniform", "Floats in [low, high).",
      [](Key key, const Sizes& shape, double low, double high, MaybeDType dtype, const MaybeDevice& device,
         Offset offset) {
        return random::uniform(to_key("uniform", key), to_shape(shape), low, high, {dtype, to_device(device), offset});
      },
      "shape"_a = nb::tuple(), nb::kw_only(), "low"_a = 0.0, "high"_a = 1.0);
  bind_draw(
      holder, "integers", "Integers in [low, high); int64 by default. The dtype has no say in their values.",
      [](Key key, const Scalar& low, const Scalar& high, const Sizes& shape, MaybeDType dtype,
         const MaybeDevice& device, Offset offset) {
        return random::integers(to_key("integers", key), low, high, to_shape(shape),
                                {dtype, to_device(device), offset});
      },
      "low"_a, "high"_a, "shape"_a = nb::tuple(), nb::kw_only());

  bind_parametric(holder, "gamma", "concentration", "Positive floats of the gamma distribution with scale 1.",
                  random::gamma);
  bind_parametric(holder, "dirichlet", "concentration",
                  "Floats in (0, 1) of the Dirichlet distribution. They add up to 1 along the last axis.",
                  random::dirichlet);
  bind_parametric(holder, "poisson", "rate", "Counts of the Poisson distribution; int64 by default.", random::poisson);
  bind_draw(
      holder, "beta", "Floats in (0, 1) of the beta distribution, whose mean is a / (a + b).",
      [](Key key, const Operand& a, const Operand& b, const MaybeShape& shape, MaybeDType dtype,
         const MaybeDevice& device, Offset offset) {
        return random::beta(to_key("beta", key), a, b, to_maybe_shape(shape), {dtype, to_device(device), offset});
      },
      "a"_a, "b"_a, "shape"_a = nb::none(), nb::kw_only());
}

}  // namespace isobit::python
