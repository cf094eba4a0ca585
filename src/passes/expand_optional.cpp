#include <map>

#include "passes/passes.h"

namespace isobit::passes {
namespace {

using namespace ir;

Value replace_nan(Value x) {
  const DType dtype = x.dtype();
  const Value is_replaced =
      is_half(dtype) ? bitcast(bits(x) & (sign_bit(dtype) - 1), int16) > infinity_bits(dtype) : is_nan(x);
  // Selecting among integers keeps compilers from reasoning that one NaN is as good as another.
  return bitcast(select(is_replaced, nan_bits(dtype), bits(x)), dtype);
}

Value extreme(Opcode op, Value a, Value b) {
  if (a.id() == b.id()) return a;  // Compilers warn of a value that is compared with itself.
  const auto beats = [&](Value x, Value y) { return op == Opcode::max ? x > y : x < y; };
  const DType dtype = a.dtype();
  if (!is_float(dtype) || is_bound(b.builder().kernel().code[b.id()])) return select(beats(b, a), b, a);

  const Value winner = select(beats(a, b) | is_nan(a), a, b);
  const Value of_equals = op == Opcode::max ? bits(a) & bits(b) : bits(a) | bits(b);
  return select(a == b, bitcast(of_equals, dtype), winner);
}

/// Drops the low bits of a word, rounding to nearest-even.
Value round_off(Value word, int count) { return (word + low_bits(count - 1) + ((word >> count) & 1)) >> count; }

Value from_bfloat16(Value x) { return bitcast(convert(bits(x), uint32) << 16, float32); }

Value to_bfloat16(Value x) {
  return bitcast(convert(select(is_nan(x), nan_bits(bfloat16), round_off(bits(x), 16)), uint16), bfloat16);
}

constexpr int extra_fraction = fraction_bits(float32) - fraction_bits(float16);
constexpr int extra_bias = (127 - 15) << fraction_bits(float32);

// A float32 between 0.5 and 1 has the same last place as a subnormal float16, so adding and subtracting 0.5 moves
// between the two, with the right rounding.
constexpr std::uint32_t one_half_bits = std::bit_cast<std::uint32_t>(0.5F);

Value from_float16(Value x) {
  const Value word = convert(bits(x), uint32);
  const Value magnitude = word & 0x7fff;
  const Value subnormal = bits(bitcast(magnitude | one_half_bits, float32) - 0.5);
  const Value normal = (magnitude << extra_fraction) + extra_bias;
  const Value finite = select(magnitude < 0x400, subnormal, normal);
  const Value result = select(magnitude < infinity_bits(float16), finite, normal | infinity_bits(float32));
  return bitcast(result | ((word & 0x8000) << 16), float32);
}

Value to_float16(Value x) {
  const Value word = bits(x);
  const Value magnitude = word & 0x7fffffff;
  const Value size = bitcast(magnitude, float32);
  const Value subnormal = bits(size + 0.5) - one_half_bits;
  const Value finite = select(size < 0x1p-14, subnormal, round_off(magnitude - extra_bias, extra_fraction));
  const Value beyond = select(is_nan(x), word.like(nan_bits(float16)), infinity_bits(float16));
  return bitcast(convert(select(size < 0x1p16, finite, beyond) | ((word >> 16) & 0x8000), uint16), float16);
}

Value to_half(Value x, DType dtype) { return dtype == float16 ? to_float16(x) : to_bfloat16(x); }
Value from_half(Value x) { return x.dtype() == float16 ? from_float16(x) : from_bfloat16(x); }

Value exchange_through(int mailbox, Value x, uint64_t thread_mask) {
  Builder& builder = x.builder();
  const Value thread = builder.thread_id(int32);
  builder.store({mailbox, thread}, x);
  builder.barrier();
  const Value received = builder.load({mailbox, thread ^ thread_mask});
  builder.barrier();
  return received;
}

}  // namespace

Kernel expand_optional(const Kernel& kernel, const Abilities& abilities) {
  std::map<DType, int> mailboxes;
  return rewrite(kernel, [&](Builder& builder, Id id, const Instruction& instruction) {
    const Opcode op = instruction.op;
    const bool is_optional = op == Opcode::uniform || op == Opcode::canonical || op == Opcode::min ||
                             op == Opcode::max || op == Opcode::mul_halves || op == Opcode::convert ||
                             op == Opcode::exchange;
    if (!is_optional || abilities.has(builder.kernel(), instruction)) return builder.append(instruction);

    const Value x(&builder, instruction.operands[0]);
    const DType dtype = instruction.type.dtype;
    if (op == Opcode::uniform) return x;
    if (op == Opcode::exchange) {
      if (!mailboxes.contains(dtype))
        mailboxes[dtype] = builder.declare({Memory::Space::shared, dtype, kernel.group_size});
      return exchange_through(mailboxes[dtype], x, instruction.immediate);
    }
    if (op == Opcode::canonical) {
      // to_bfloat16 already gives the canonical NaN.
      const Instruction& source = kernel.code[kernel.code[id].operands[0]];
      return dtype == bfloat16 && source.op == Opcode::convert && !abilities.has(kernel, source) ? x : replace_nan(x);
    }
    if (op == Opcode::mul_halves) return (x & low_bits(32)) * (Value(&builder, instruction.operands[1]) & low_bits(32));
    if (op != Opcode::convert) return extreme(op, x, {&builder, instruction.operands[1]});
    if (is_half(dtype)) return to_half(x, dtype);
    if (is_half(x.dtype())) return from_half(x);
    return builder.append(instruction);
  });
}

}  // namespace isobit::passes
