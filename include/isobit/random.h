#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "isobit/array.h"

// Random numbers with no state: the value at row-major index i of a draw depends on the key and on offset + i alone.
// A key is a uint64. An array of keys gives one draw for each, along the leading axes of the result.
namespace isobit::random {

struct Draw {
  /// By default uint32 for `bits`, int64 for `integers`, and otherwise `default_dtype()`.
  std::optional<DType> dtype{};
  /// By default it is the key's device.
  std::optional<Device> device{};
  /// The index of the first value.
  std::int64_t offset = 0;
};

/// The key with the bits of an integer from -2^63 to 2^64 - 1.
Array key(const Scalar& seed, std::optional<Device> device = {});

/// `count` new keys, along a last axis. They are independent of each other, and of what `key` itself draws.
Array split(const Array& key, std::int64_t count = 2, std::int64_t offset = 0);

/// Unsigned integers, with every bit random.
Array bits(const Array& key, const Shape& shape = {}, const Draw& draw = {});

/// Floats in [low, high).
Array uniform(const Array& key, const Shape& shape, double low, double high, const Draw& draw = {});
inline Array uniform(const Array& key, const Shape& shape = {}, const Draw& draw = {}) {
  return uniform(key, shape, 0, 1, draw);
}

/// Floats with mean 0 and variance 1.
Array normal(const Array& key, const Shape& shape = {}, const Draw& draw = {});

/// Integers in [low, high). The dtype has no say in their values.
Array integers(const Array& key, const Scalar& low, const Scalar& high, const Shape& shape = {}, const Draw& draw = {});

// The same draws with only a dtype, as in `normal(key, {2}, float64)`.
Array bits(const Array& key, const Shape& shape, std::same_as<DType> auto dtype) {
  return bits(key, shape, Draw{dtype});
}
Array uniform(const Array& key, const Shape& shape, std::same_as<DType> auto dtype) {
  return uniform(key, shape, Draw{dtype});
}
Array uniform(const Array& key, const Shape& shape, double low, double high, std::same_as<DType> auto dtype) {
  return uniform(key, shape, low, high, Draw{dtype});
}
Array normal(const Array& key, const Shape& shape, std::same_as<DType> auto dtype) {
  return normal(key, shape, Draw{dtype});
}
Array integers(const Array& key, const Scalar& low, const Scalar& high, const Shape& shape,
               std::same_as<DType> auto dtype) {
  return integers(key, low, high, shape, Draw{dtype});
}

/// For each row of the last axis, an int64 position that is drawn with the probabilities softmax(logits). The keys'
/// axes are the first of the rows'. With a key for each row, a row's draw is the same in any batch. `offset` counts
/// rows.
Array categorical(const Array& key, const Array& logits, std::int64_t offset = 0);

// The parameters of the draws below broadcast to the result. Without a `shape`, their first axes are the keys', and the
// others give the shape. A number that is negative or NaN is an error, and such an element of an array gives NaN.

/// Positive floats of the gamma distribution with scale 1. By default they have the dtype of a float `concentration`.
Array gamma(const Array& key, const Operand& concentration, const std::optional<Shape>& shape = {},
            const Draw& draw = {});

/// Floats in (0, 1) of the beta distribution, whose mean is a / (a + b).
Array beta(const Array& key, const Operand& a, const Operand& b, const std::optional<Shape>& shape = {},
           const Draw& draw = {});

/// Floats in (0, 1) of the Dirichlet distribution. They add up to 1 along the last axis.
Array dirichlet(const Array& key, const Array& concentration, const std::optional<Shape>& shape = {},
                const Draw& draw = {});

/// Counts of the Poisson distribution, as signed integers or floats; int64 by default. Integers have -1 for NaN.
Array poisson(const Array& key, const Operand& rate, const std::optional<Shape>& shape = {}, const Draw& draw = {});

}  // namespace isobit::random
