#include <algorithm>
#include <numeric>
#include <span>

#include "passes/passes.h"

namespace isobit::passes {
namespace {

using namespace ir;
/// The parts of a vector that has been split.
using Pieces = std::vector<Value>;

/// How many lanes one access moves.
int access_width(const Address& address, Type type) {
  constexpr int widest_access = 16;
  const bool is_wide = address.hints.aligned && !address.stride.exists();
  return is_wide ? std::min(type.lanes, widest_access / itemsize(type.dtype)) : 1;
}

/// The type that moves `bytes` at once.
Type word_type(int bytes) { return bytes >= 4 ? Type{uint32, bytes / 4} : Type{unsigned_of_size(bytes)}; }

/// Cuts or joins unsigned integers into others of another size, little-endian.
Pieces regroup(std::span<const Value> parts, DType to) {
  const int from_width = bit_width(parts[0].dtype());
  const int to_width = bit_width(to);
  Pieces result;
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

/// On a target that computes on scalars, an aligned access stays wide, as up to four 32-bit words. Memory is always
/// moved as unsigned integers, so that an output in its input's buffer is seen to alias it.
Pieces load_scalars(Builder& builder, const Address& address, Type type) {
  const int width = access_width(address, type);
  const DType dtype = bits_dtype(type.dtype);
  Pieces lanes;
  for (int first = 0; first < type.lanes; first += width) {
    const Address part = part_of(address, first, width);
    const Value loaded = builder.load_as(width > 1 ? word_type(width * itemsize(dtype)) : Type{dtype}, part);
    Pieces words(loaded.lanes());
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
    Pieces words(width);
    std::ranges::transform(lanes.subspan(first, width), words.begin(), bits);
    const Address part = part_of(address, first, width);
    Pieces joined = regroup(words, width > 1 ? word_type(width * itemsize(dtype)).dtype : bits_dtype(dtype));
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

/// The vector of these lanes of the sources laid end to end.
Value pick_lanes(const Pieces& sources, std::span<const int> picks) {
  const int width = length(picks);
  const int first = picks[0] / width;
  Value result = sources[first];
  std::vector<int> places(width);
  for (int lane = 0; lane < width; ++lane) places[lane] = picks[lane] % width;
  bool is_in_place = false;
  // Each further source takes one more shuffle.
  for (int source = 0; source < length(sources); ++source) {
    const auto is_from_source = [&](int pick) { return pick / width == source; };
    if (source == first || std::ranges::none_of(picks, is_from_source)) continue;
    for (int lane = 0; lane < width; ++lane) {
      if (is_from_source(picks[lane])) places[lane] = width + picks[lane] % width;
    }
    result = shuffle(result, sources[source], places);
    std::iota(places.begin(), places.end(), 0);
    is_in_place = true;
  }
  return is_in_place ? result : shuffle(result, result, places);
}

/// Cuts every vector into pieces of `width` lanes. The pieces of one instruction stay together, so a processor finds
/// independent work side by side.
class Splitter {
 public:
  Splitter(const Kernel& kernel, const Abilities& abilities, int width)
      : kernel_(kernel), abilities_(abilities), width_(width), builder_(outline_of(kernel)) {}

  Kernel run() {
    for (const Instruction& instruction : kernel_.code) pieces_.push_back(split(instruction));
    return builder_.finish();
  }

 private:
  Pieces split(const Instruction& instruction) {
    const auto operand = [&](int position) -> const Pieces& { return pieces_[instruction.operands[position]]; };
    const int width = std::min(instruction.type.lanes, width_);
    Pieces result(ceil_div(instruction.type.lanes, width_));
    switch (instruction.op) {
      case Opcode::splat: std::ranges::fill(result, splat(operand(0)[0], width)); return result;
      case Opcode::pack:
        for (int piece = 0; piece < length(result); ++piece) {
          Pieces scalars(width);
          for (int lane = 0; lane < width; ++lane) scalars[lane] = operand(piece * width + lane)[0];
          result[piece] = pack(scalars);
        }
        return result;
      case Opcode::extract: {
        const auto lane = static_cast<int>(instruction.immediate);
        return {extract(operand(0)[lane / width_], lane % width_)};
      }
      case Opcode::shuffle: {
        Pieces sources = operand(0);
        sources.insert(sources.end(), operand(1).begin(), operand(1).end());
        for (int piece = 0; piece < length(result); ++piece) {
          result[piece] = pick_lanes(sources, std::span(instruction.picks).subspan(piece * width, width));
        }
        return result;
      }
      case Opcode::any: {
        Value found = operand(0)[0];
        for (const Value flags : std::span(operand(0)).subspan(1)) found = found | flags;
        return {any(found)};
      }
      case Opcode::load_matrices: {
        const Value whole = builder_.append(
            {instruction.op, instruction.type, {operand(0)[0].id(), operand(1)[0].id()}, instruction.immediate});
        for (int lane = 0; lane < length(result); ++lane) result[lane] = extract(whole, lane);
        return result;
      }
      case Opcode::load:
      case Opcode::store:
        return kernel_.type_of(instruction.operands[index_operand]).lanes > 1 ? split_lanewise_access(instruction)
                                                                              : split_access(instruction);
      default: return repeat_per_piece(instruction);
    }
  }

  Pieces repeat_per_piece(const Instruction& instruction) {
    Pieces result(instruction.operands.empty() ? std::max<int64_t>(ceil_div(instruction.type.lanes, width_), 1)
                                               : pieces_[instruction.operands[0]].size());
    for (int piece = 0; piece < length(result); ++piece) {
      Instruction narrow = instruction;
      narrow.type.lanes = std::min(narrow.type.lanes, width_);
      for (Id& operand : narrow.operands) operand = operand == none ? none : pieces_[operand][piece].id();
      result[piece] = builder_.append(std::move(narrow));
    }
    return result;
  }

  Address address_of(const Instruction& instruction, int piece) const {
    const auto operand = [&](int position) {
      return instruction.operands[position] == none ? Value() : pieces_[instruction.operands[position]][piece];
    };
    return {static_cast<int>(instruction.immediate), operand(index_operand), operand(stride_operand),
            operand(guard_operand), instruction.hints};
  }

  Pieces split_access(const Instruction& instruction) {
    const Address whole = address_of(instruction, 0);
    if (instruction.op == Opcode::load) {
      return width_ > 1 ? load_vectors(whole, instruction.type) : load_scalars(builder_, whole, instruction.type);
    }
    const Pieces& stored = pieces_[instruction.operands[value_operand]];
    if (width_ == 1) store_scalars(builder_, abilities_, whole, stored);
    for (int piece = 0; width_ > 1 && piece < length(stored); ++piece) {
      builder_.store(whole.from_lane(piece * width_), stored[piece]);
    }
    return {};
  }

  Pieces split_lanewise_access(const Instruction& instruction) {
    if (width_ > 1) return repeat_per_piece(instruction);
    Pieces loaded;
    for (int lane = 0; lane < length(pieces_[instruction.operands[index_operand]]); ++lane) {
      const Address address = address_of(instruction, lane);
      if (instruction.op == Opcode::load) {
        loaded.push_back(load_scalars(builder_, address, {instruction.type.dtype})[0]);
      } else {
        store_scalars(builder_, abilities_, address, {&pieces_[instruction.operands[value_operand]][lane], 1});
      }
    }
    return loaded;
  }

  Pieces load_vectors(const Address& whole, Type type) {
    Pieces loaded;
    for (int first = 0; first < type.lanes; first += width_) {
      loaded.push_back(builder_.load_as({type.dtype, std::min(type.lanes, width_)}, whole.from_lane(first)));
    }
    return loaded;
  }

  const Kernel& kernel_;
  const Abilities& abilities_;
  int width_;
  Builder builder_;
  std::vector<Pieces> pieces_;
};

}  // namespace

Kernel split_vectors(const Kernel& kernel, const Abilities& abilities) {
  int most_lanes = 1;
  int widest_element = 1;
  for (const Instruction& instruction : kernel.code) {
    most_lanes = std::max(most_lanes, instruction.type.lanes);
    const Type type = instruction.type;
    if (type.lanes > 1 && type.lanes * itemsize(type.dtype) > abilities.register_bytes)
      widest_element = std::max(widest_element, itemsize(type.dtype));
  }
  const int width = abilities.register_bytes / widest_element;
  return most_lanes <= width ? kernel : Splitter(kernel, abilities, std::max(width, 1)).run();
}

}  // namespace isobit::passes
