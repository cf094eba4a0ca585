#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/check.h"
#include "ir/interpreter.h"

namespace isobit::ir {
namespace {

template <class T>
T from_word(uint64_t word) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  } else {
    return std::bit_cast<T>(word);
  }
}

uint64_t to_word(float x) { return std::isnan(x) ? nan_bits(float32) : std::bit_cast<std::uint32_t>(x); }
uint64_t to_word(double x) { return std::isnan(x) ? nan_bits(float64) : std::bit_cast<uint64_t>(x); }
uint64_t to_word(std::integral auto x) { return static_cast<uint64_t>(x); }

struct Lanes {
  std::span<uint64_t> out;
  const uint64_t* a;
  const uint64_t* b;
  const uint64_t* c;

  /// Applies `f` to as many operands as it takes, seen as T.
  template <class T, class F>
  void each(F f) const {
    for (std::size_t i = 0; i < out.size(); ++i) {
      if constexpr (std::is_invocable_v<F, T>) {
        out[i] = to_word(f(from_word<T>(a[i])));
      } else if constexpr (std::is_invocable_v<F, T, T>) {
        out[i] = to_word(f(from_word<T>(a[i]), from_word<T>(b[i])));
      } else {
        out[i] = to_word(f(from_word<T>(a[i]), from_word<T>(b[i]), from_word<T>(c[i])));
      }
    }
  }
};

template <class T>
T maximum(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isunordered(a, b)) return std::numeric_limits<T>::quiet_NaN();
    if (a == b) return std::signbit(a) ? b : a;
  }
  return std::max(a, b);
}

template <class T>
T minimum(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return -maximum(-a, -b);
  } else {
    return std::min(a, b);
  }
}

// Threads that a branch has switched off compute on stale values too, so even unspecified cases must not trap.
template <class T>
bool can_divide(T a, T b) {
  return b != 0 && !(std::is_signed_v<T> && a == std::numeric_limits<T>::min() && b == static_cast<T>(-1));
}

template <class T>
void convert(DType result, const Lanes& lanes) {
  if (result == float32) return lanes.each<T>([](T x) { return static_cast<float>(x); });
  if (result == float64) return lanes.each<T>([](T x) { return static_cast<double>(x); });
  if constexpr (std::is_integral_v<T>) {
    lanes.each<T>([](T x) { return x; });
  } else if (is_half(result)) {
    lanes.each<T>([=](T x) { return encode_float(x, result); });
  } else {
    lanes.each<T>([](T x) {
      const uint64_t magnitude = std::abs(x) < static_cast<T>(0x1p64) ? static_cast<uint64_t>(std::abs(x)) : 0;
      return x < 0 ? -magnitude : magnitude;
    });
  }
}

/// The ops that look at their operands as numbers of type T.
template <class T>
void compute_numbers(Opcode op, DType result, const Lanes& lanes) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (op) {
    case Opcode::add: return lanes.each<Wrapping>(std::plus<Wrapping>());
    case Opcode::sub: return lanes.each<Wrapping>(std::minus<Wrapping>());
    case Opcode::mul: return lanes.each<Wrapping>(std::multiplies<Wrapping>());
    case Opcode::min: return lanes.each<T>([](T a, T b) { return minimum(a, b); });
    case Opcode::max: return lanes.each<T>([](T a, T b) { return maximum(a, b); });
    case Opcode::eq: return lanes.each<T>(std::equal_to<T>());
    case Opcode::ne: return lanes.each<T>(std::not_equal_to<T>());
    case Opcode::lt: return lanes.each<T>(std::less<T>());
    case Opcode::le: return lanes.each<T>(std::less_equal<T>());
    case Opcode::convert: return convert<T>(result, lanes);
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    if (op == Opcode::div) return lanes.each<T>([](T a, T b) { return can_divide(a, b) ? a / b : 0; });
    if (op == Opcode::rem) return lanes.each<T>([](T a, T b) { return can_divide(a, b) ? a % b : 0; });
    if (op == Opcode::shr) return lanes.each<T>([](T a, T b) { return a >> (b & 63); });
  } else {
    if (op == Opcode::div) return lanes.each<T>(std::divides<T>());
    if (op == Opcode::fma) return lanes.each<T>([](T a, T b, T c) { return std::fma(a, b, c); });
    if (op == Opcode::sqrt) return lanes.each<T>([](T x) { return std::sqrt(x); });
  }
  fail<InternalError>("{} is not a lanewise op on {}", name(op), result);
}

void compute_unwrapped(Opcode op, DType source, DType result, const Lanes& lanes) {
  using Word = uint64_t;
  const Word sign = sign_bit(source);
  switch (op) {
    case Opcode::neg: return lanes.each<Word>([=](Word x) { return x ^ sign; });
    case Opcode::abs: return lanes.each<Word>([=](Word x) { return x & ~sign; });
    case Opcode::uniform: return lanes.each<Word>([](Word x) { return x; });
    case Opcode::canonical:
      return lanes.each<Word>([=](Word x) { return (x & ~sign) > infinity_bits(source) ? nan_bits(source) : x; });
    case Opcode::pair_f16:
    case Opcode::pair_bf16: {
      const DType half = op == Opcode::pair_f16 ? float16 : bfloat16;
      return lanes.each<float>([=](float a, float b) { return encode_float(a, half) | encode_float(b, half) << 16; });
    }
    case Opcode::mul_halves:
      return lanes.each<Word>([](Word a, Word b) { return (a & low_bits(32)) * (b & low_bits(32)); });
    case Opcode::bit_and: return lanes.each<Word>([](Word a, Word b) { return a & b; });
    case Opcode::bit_or: return lanes.each<Word>([](Word a, Word b) { return a | b; });
    case Opcode::bit_xor: return lanes.each<Word>([](Word a, Word b) { return a ^ b; });
    case Opcode::shl: return lanes.each<Word>([](Word a, Word b) { return a << (b & 63); });
    case Opcode::select: return lanes.each<Word>([](Word condition, Word a, Word b) { return condition != 0 ? a : b; });
    case Opcode::bitcast:
    case Opcode::number_bits: return lanes.each<Word>([=](Word x) { return x & (2 * sign - 1); });
    default: break;
  }
  if (is_half(source)) return lanes.each<Word>([=](Word x) { return static_cast<float>(decode_float(x, source)); });
  if (source == float32) return compute_numbers<float>(op, result, lanes);
  if (source == float64) return compute_numbers<double>(op, result, lanes);
  if (is_signed(source)) return compute_numbers<int64_t>(op, result, lanes);
  compute_numbers<uint64_t>(op, result, lanes);
}

}  // namespace

void compute_lanes(Opcode op, DType source, DType result, std::span<uint64_t> out, const uint64_t* a, const uint64_t* b,
                   const uint64_t* c) {
  compute_unwrapped(op, source, result, {out, a, b, c});
  if (is_integer(result) && itemsize(result) < 8) {
    for (uint64_t& word : out) word = extend(word, result);
  }
}

}  // namespace isobit::ir
