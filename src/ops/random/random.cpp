#include "isobit/random.h"

#include "base/platform.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "isobit/eval.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "math/random.h"
#include "ops/arguments.h"
#include "ops/random/generate.h"

namespace isobit::random {
namespace {

using math::ElementwiseOp;

/// Reads an integer that fits in int64 or in uint64.
__int128 exact_integer(std::string_view op, std::string_view what, const Scalar& scalar) {
  require<TypeError>(!is_inexact(default_dtype(scalar)), "{}: {} must be an integer, not a float or a complex number",
                     op, what);
  const auto* big = std::get_if<Scalar::BigInteger>(&scalar.value());
  require<OverflowError>(big == nullptr, "{}: {} must lie from -2^63 to 2^64 - 1, and {} does not", op, what,
                         big != nullptr ? big->nearest : 0);
  if (const auto* integer = std::get_if<int64_t>(&scalar.value())) return *integer;
  return encode(op, scalar, uint64);
}

}  // namespace

Array key(const Scalar& seed, std::optional<Device> device) {
  return full({}, static_cast<uint64_t>(exact_integer("key", "the seed", seed)), {uint64, device});
}

Array split(const Array& key, int64_t count, int64_t offset) {
  Array keys = generate(math::split_op, key, {count}, {.offset = offset}, uint64);
  // Left pending, a key would be derived again for every value that it draws.
  eval({keys});
  return keys;
}

Array bits(const Array& key, const Shape& shape, const Draw& draw) {
  const DType dtype = draw.dtype.value_or(uint32);
  return generate(math::bits_op(dtype), key, shape, draw, dtype);
}

Array uniform(const Array& key, const Shape& shape, double low, double high, const Draw& draw) {
  const platform::DefaultFloatMode float_mode;
  const DType dtype = draw.dtype.value_or(default_dtype());
  const ElementwiseOp& op = math::uniform_op(dtype);
  const DType wide = widened(dtype);
  math::check_uniform_range(low, high, dtype);
  const double least = math::rounded(low, dtype);
  const double bound = math::rounded(high, dtype);
  const double width = math::rounded(bound - least, wide);

  Array fraction = generate(op, key, shape, draw, wide);
  if (least == 0 && bound == 1 && dtype == wide) return fraction;
  // Rounding could reach the bound, which is left out.
  const uint64_t word = encode_float(bound, dtype);
  const uint64_t below = bound > 0 ? word - 1 : (word | sign_bit(dtype)) + 1;
  return astype(minimum(fma(fraction, width, least), decode_float(below, dtype)), dtype);
}

Array normal(const Array& key, const Shape& shape, const Draw& draw) {
  const DType dtype = draw.dtype.value_or(default_dtype());
  return generate(math::normal_op(dtype), key, shape, draw, dtype);
}

Array integers(const Array& key, const Scalar& low, const Scalar& high, const Shape& shape, const Draw& draw) {
  const DType dtype = draw.dtype.value_or(int64);
  const ElementwiseOp& op = math::integers_op(dtype);
  const __int128 first = exact_integer("integers", "low", low);
  const __int128 end = exact_integer("integers", "high", high);
  math::check_integers_range(first, end, dtype);
  const Array count(
      graph::constant({}, uint64, {static_cast<uint64_t>(end - first)}, draw.device.value_or(key.device()).impl()));
  const Array above_low = generate(op, key, shape, draw, uint64, count);
  return astype(above_low + static_cast<uint64_t>(first), dtype);
}

Array categorical(const Array& key, const Array& logits, int64_t offset) {
  require<TypeError>(is_float(logits.dtype()), "categorical: logits are real floats, not {}; cast with astype",
                     logits.dtype());
  require<TypeError>(key.dtype() == uint64, "categorical: a key is uint64, not {}; make one with random.key",
                     key.dtype());
  const Shape& shape = logits.shape();
  require(logits.ndim() > 0 && shape.back() > 0,
          "categorical: logits of shape {} have nothing to choose from along a last axis", shape);
  require(key.ndim() < logits.ndim() && std::equal(key.shape().begin(), key.shape().end(), shape.begin()),
          "categorical: keys of shape {} do not lead the logits' shape {}; give one key, or one for each row",
          key.shape(), shape);
  require(offset >= 0 && offset < index_limit / shape.back(),
          "categorical: the offset {} is negative or too large; use a new key", offset);

  // Each class draws an exponential time, and the shortest wins. Short times come from fractions that keep all 32 bits.
  const Array words =
      bits(key, {shape.begin() + key.ndim(), shape.end()}, {uint32, logits.device(), offset * shape.back()});
  const Array fraction = minimum((astype(words, float32) + 0.5) * 0x1p-32, 1 - 0x1p-24);
  return argmax(logits - log(-log1p(-fraction)), -1);
}

}  // namespace isobit::random
