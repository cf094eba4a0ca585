#include "runtime/selftest/probes.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "base/noise.h"
#include "ir/builder.h"

namespace isobit::runtime {
namespace {

using ir::Value;
using Triple = std::array<double, 3>;

/// Numbers of one float dtype.
struct Source {
  DType dtype;
  Noise noise{0};

  double rounded(double x) const { return decode_float(encode_float(x, dtype), dtype); }
  /// Positive, with random digits, from 2^low up to 2^high.
  double sized(int low, int high) {
    const double significand = 1 + std::ldexp(static_cast<double>(noise.word() >> 12), -52);
    return rounded(std::ldexp(significand, low + noise.below(high - low)));
  }
  /// Small enough that no product, and no product's rounding error, is subnormal.
  double ordinary() {
    const double size = sized(-12, 12);
    return noise.below(2) == 0 ? size : -size;
  }
  double subnormal() { return sized(-exponent_bias(dtype) - 12, -exponent_bias(dtype) - 2); }
};

Triple ordinary(Source& from) { return {from.ordinary(), from.ordinary(), from.ordinary()}; }

/// Only the product's rounding error is left of a * b + c.
Triple cancelling(Source& from) {
  const auto [a, b, unused] = ordinary(from);
  return {a, b, -from.rounded(a * b)};
}

/// The rounded product is often halfway between two float16, and the exact one is not.
Triple near_half_tie(Source& from) {
  const int significand = 2049 + 2 * from.noise.below(1024);
  const double tie = std::ldexp(significand, from.noise.below(40) - 34);
  const double a = from.ordinary();
  return {a, from.rounded(tie / a), 0};
}

Triple special(Source& from) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array values{0.0, -0.0, 1.0, infinity, -infinity, std::numeric_limits<double>::quiet_NaN()};
  return {values[from.noise.below(length(values))], values[from.noise.below(length(values))], 0};
}

Triple subnormal(Source& from) { return {from.subnormal(), from.subnormal(), from.sized(30, 40)}; }

Triple underflowing(Source& from) {
  const double product = from.subnormal();
  const double factor = from.sized(-40, -30);
  return {from.rounded(product / factor), factor, 0};
}

/// What a probe works with.
struct Bench {
  ir::Builder& builder;
  const Target& target;
  Value a;
  Value b;
  Value c;
  /// The thread's place in the first row of scratch memory.
  ir::Address scratch;

  Value word(DType dtype) const { return convert(bits(a), dtype); }
};

Value wide_integers(const Bench& x) {
  const Value big = x.word(int64) * 0x2545f4914f6cdd1d;
  const Value small = (convert(bits(x.b), int64) & 0xffffff) + 1;
  return (big / small) ^ (big % small) ^ (big >> (small & 63));
}

Value shuffles(const Bench& x) {
  Value wide = x.word(uint64) * 0x100000001;
  Value real = x.b;
  // Without the instruction, an exchange is a pair of barriers, and some compilers are slow on many of those.
  for (int mask = x.target.has_shuffles ? 1 : x.target.warp_size / 2; mask < x.target.warp_size; mask *= 2) {
    const int within_group = mask % x.builder.kernel().group_size;
    wide = wide * 3 + exchange(wide, within_group);
    real = real * 0.5 + exchange(real, within_group);
  }
  return wide ^ convert(bits(real), uint64);
}

/// Each thread reads what one of another warp has stored, and what all have added to.
Value barriers(const Bench& x) {
  const int threads = x.builder.kernel().group_size;
  const int memory = x.builder.declare({ir::Memory::Space::shared, uint32, threads});
  const Value thread = x.builder.thread_id(int32);
  x.builder.store({memory, thread}, x.word(uint32));
  x.builder.barrier();
  x.builder.increase(memory, thread / 3, bits(x.b));
  x.builder.barrier();
  return x.builder.load({memory, threads - 1 - thread});
}

/// row[i + 1] = row[i] + 1, in a loop that no compiler can unroll.
Value own_writes(const Bench& x) {
  const auto at = [&](Value row) { return ir::Address{x.scratch.memory, x.scratch.index + row * probe_items}; };
  const Value last = x.builder.argument({0}, int32) - 1;
  x.builder.store(x.scratch, x.word(uint64));
  x.builder.for_range(0, last, 1,
                      [&](Value row) { x.builder.store(at(row + 1), x.builder.load(at(row), x.a.lanes()) + 1); });
  return x.builder.load(at(last), x.a.lanes());
}

enum class Scope : std::uint8_t { floats, float32, gpus };

struct Probe {
  const char* name;
  Scope scope;
  Triple (*draw)(Source&);
  Value (*build)(const Bench&);
};

// clang-format off
constexpr auto basics = std::to_array<Probe>({
  {"rounding", Scope::floats, ordinary, [](const Bench& x) { return ((x.a + x.b) - x.b) * x.c; }},
  {"fma", Scope::floats, cancelling, [](const Bench& x) { return fma(x.a, x.b, x.c); }},
  {"contraction", Scope::floats, cancelling, [](const Bench& x) { return x.a * x.b + x.c; }},
  {"division", Scope::floats, ordinary, [](const Bench& x) { return x.a / x.b; }},
  {"sqrt", Scope::floats, ordinary, [](const Bench& x) { return sqrt(abs(x.a)); }},
  {"special values", Scope::floats, special, [](const Bench& x) { return max(x.a + 0, x.b * 0); }},
  {"subnormals", Scope::floats, subnormal, [](const Bench& x) { return (x.a + x.b) * x.c; }},
  {"subnormals", Scope::floats, subnormal, [](const Bench& x) { return sqrt(x.a); }},
  {"subnormals", Scope::floats, underflowing, [](const Bench& x) { return fma(x.a, x.b, x.c); }},
  {"conversions", Scope::floats, ordinary, [](const Bench& x) { return convert(x.word(int64) * 0x10000001, x.a.dtype()); }},
  {"conversions", Scope::floats, ordinary, [](const Bench& x) { return convert(x.a * x.b, int64); }},
  {"conversions", Scope::float32, near_half_tie, [](const Bench& x) { return convert(x.a * x.b, float16); }},
  {"conversions", Scope::float32, ordinary, [](const Bench& x) { return convert(bitcast(x.word(uint16), float16), float32); }},
  {"conversions", Scope::float32, ordinary, [](const Bench& x) { return convert(x.a, bfloat16); }},
  {"integers", Scope::float32, ordinary, wide_integers},
  {"shuffles", Scope::gpus, ordinary, shuffles},
  {"barriers", Scope::gpus, ordinary, barriers},
  {"own writes", Scope::float32, ordinary, own_writes},
});
// clang-format on

}  // namespace

Probes basic_probes(const Target& target) {
  const bool is_gpu = target.is_gpu();
  std::vector<std::pair<const Probe*, DType>> chosen;
  for (const Probe& probe : basics) {
    if (probe.scope != Scope::gpus || is_gpu) chosen.emplace_back(&probe, float32);
    if (probe.scope == Scope::floats && target.has_float64) chosen.emplace_back(&probe, float64);
  }

  const int threads = std::min(target.max_group_size, 128);
  const int lanes = is_gpu ? 1 : target.vector_bytes / 4;
  ir::Builder builder({"self_test", threads});
  const int inputs = builder.declare({ir::Memory::Space::global, uint64});
  const int outputs = builder.declare({ir::Memory::Space::global, uint64});
  const Value item = (builder.group_id(int32) * threads + builder.thread_id(int32)) * lanes;
  builder.argument({0}, int32);
  Probes all{{}, probe_items / (threads * lanes)};
  all.operands.resize(3 * chosen.size() * probe_items);
  for (int row = 0; row < length(chosen); ++row) {
    const Probe& probe = *chosen[row].first;
    Source source{chosen[row].second};
    for (int i = 0; i < probe_items; ++i) {
      const Triple numbers = probe.draw(source);
      for (int j = 0; j < 3; ++j)
        all.operands[(3 * row + j) * probe_items + i] = encode_float(numbers[j], source.dtype);
    }
    const auto operand = [&](int j) {
      const Value word = builder.load({inputs, item + (3 * row + j) * probe_items}, lanes);
      return bitcast(convert(word, bits_dtype(source.dtype)), source.dtype);
    };
    const Value result = probe.build(
        {builder, target, operand(0), operand(1), operand(2), {outputs, item + length(chosen) * probe_items}});
    builder.store({outputs, item + row * probe_items}, convert(bits(result), uint64));
    all.results.push_back({probe.name, result.dtype(), probe.draw == subnormal || probe.draw == underflowing});
  }
  all.kernel = builder.finish();
  return all;
}

}  // namespace isobit::runtime
