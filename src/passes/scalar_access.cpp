#include "passes/scalar_access.h"

#include <algorithm>

namespace isobit::passes {
namespace {

using namespace ir;
using Lanes = std::vector<Value>;

/// How many lanes one access moves.
int access_width(const Address& address, Type type) {
  constexpr int widest_access = 16;
  const bool is_wide = address.hints.aligned && !address.stride.exists();
  return is_wide ? std::min(type.lanes, widest_access / itemsize(type.dtype)) : 1;
}

/// The type that moves `bytes` at once.
Type word_type(int bytes) { return bytes >= 4 ? Type{uint32, bytes / 4} : Type{unsigned_of_size(bytes)}; }

/// Cuts or joins unsigned integers into others of another size, little-endian.
Lanes regroup(std::span<const Value> parts, DType to) {
  const int from_width = bit_width(parts[0].dtype());
  const int to_width = bit_width(to);
  Lanes result;
  for (int i = 0; i < length(parts); ++i) {
    const int place = i * from_width % to_width;
    if (place > 0) {
      result.back() = result.back() | (convert(parts[i], to) << place);
      continue;
    }
    for (int shift = 0; shift < from_width; shift += to_width) result.push_back(convert(parts[i] >> shift, to));
  }
  return result;
}

/// The float32 that a 16-bit float has just been rounded from, if it has.
Id source_of(Value half) {
  const std::vector<Instruction>& code = half.builder().kernel().code;
  if (code[half.id()].op != Opcode::canonical) return none;
  const Instruction& rounding = code[code[half.id()].operands[0]];
  return rounding.op == Opcode::convert ? rounding.operands[0] : none;
}

/// The word of two 16-bit floats, if the target can round them into it at once.
Value converted_together(const Abilities& abilities, Value low, Value high) {
  const Instruction pair{
      low.dtype() == float16 ? Opcode::pair_f16 : Opcode::pair_bf16, {uint32}, {source_of(low), source_of(high)}};
  const bool applies = std::ranges::count(pair.operands, none) == 0 && abilities.has(low.builder().kernel(), pair);
  return applies ? low.builder().append(pair) : Value();
}

/// The address of lanes [first, first + width), which is open only if they all are.
Address part_of(const Address& whole, int first, int width) {
  return {.memory = whole.memory,
          .index = whole.from_lane(first).index,
          .guard = whole.is_counted() ? whole.guard >= first + width : whole.guard,
          .hints = {.aligned = width > 1, .streaming = whole.hints.streaming}};
}

/// One lane of a part that the count cuts short. Predicated accesses keep the code free of branches, so that a
/// thread's loads are all in flight together.
Address leftover(const Address& whole, int lane, Value part_is_open) {
  Address address = part_of(whole, lane, 1);
  address.guard = address.guard & !part_is_open;
  return address;
}

}  // namespace

Lanes load_scalars(Builder& builder, const Address& address, Type type) {
  const int width = access_width(address, type);
  const DType dtype = bits_dtype(type.dtype);
  Lanes lanes;
  for (int first = 0; first < type.lanes; first += width) {
    const Address part = part_of(address, first, width);
    const Value loaded = builder.load_as(width > 1 ? word_type(width * itemsize(dtype)) : Type{dtype}, part);
    Lanes words(loaded.lanes());
    for (int word = 0; word < length(words); ++word) words[word] = extract(loaded, word);
    for (Value lane : regroup(words, dtype)) {
      if (address.is_counted() && length(lanes) < first + width - 1) {
        lane = lane | builder.load_as({dtype}, leftover(address, length(lanes), part.guard));
      }
      lanes.push_back(bitcast(lane, type.dtype));
    }
  }
  return lanes;
}

void store_scalars(Builder& builder, const Abilities& abilities, const Address& address, std::span<const Value> lanes) {
  const DType dtype = lanes[0].dtype();
  const int width = access_width(address, {dtype, length(lanes)});
  for (int first = 0; first < length(lanes); first += width) {
    Lanes words(width);
    std::ranges::transform(lanes.subspan(first, width), words.begin(), bits);
    const Address part = part_of(address, first, width);
    Lanes joined = regroup(words, width > 1 ? word_type(width * itemsize(dtype)).dtype : bits_dtype(dtype));
    for (int pair = 0; is_half(dtype) && pair < width / 2; ++pair) {
      const Value both = converted_together(abilities, lanes[first + 2 * pair], lanes[first + 2 * pair + 1]);
      if (both.exists()) joined[pair] = both;
    }
    builder.store(part, pack(joined));
    for (int lane = 0; address.is_counted() && lane < width - 1; ++lane) {
      builder.store(leftover(address, first + lane, part.guard), words[lane]);
    }
  }
}

}  // namespace isobit::passes
