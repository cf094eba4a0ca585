#include <algorithm>
#include <span>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace isobit::passes {
namespace {

using namespace ir;
using Lanes = std::vector<Value>;

constexpr int widest_access = 16;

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

class Scalarizer {
 public:
  explicit Scalarizer(const Kernel& kernel) : kernel_(kernel), builder_(outline_of(kernel)) {}

  Kernel run() {
    for (const Instruction& instruction : kernel_.code) lanes_.push_back(split(instruction));
    return builder_.finish();
  }

 private:
  Lanes split(const Instruction& instruction) {
    const auto operand = [&](int position) -> const Lanes& { return lanes_[instruction.operands[position]]; };
    Lanes result;
    switch (instruction.op) {
      case Op::splat: result.assign(instruction.type.lanes, operand(0)[0]); return result;
      case Op::pack:
        for (const Id scalar : instruction.operands) result.push_back(lanes_[scalar][0]);
        return result;
      case Op::extract: return {operand(0)[instruction.immediate]};
      case Op::shuffle:
        for (const int pick : instruction.picks) {
          result.push_back(operand(pick / instruction.type.lanes)[pick % instruction.type.lanes]);
        }
        return result;
      case Op::any: {
        Value found = operand(0)[0];
        for (const Value flag : std::span(operand(0)).subspan(1)) found = found | flag;
        return {found};
      }
      case Op::load:
      case Op::store: return split_access(instruction);
      default: return repeat_per_lane(instruction);
    }
  }

  Lanes repeat_per_lane(const Instruction& instruction) {
    Lanes result(instruction.operands.empty() ? std::max(instruction.type.lanes, 1)
                                              : lanes_[instruction.operands[0]].size());
    for (int lane = 0; lane < length(result); ++lane) {
      Instruction scalar = instruction;
      scalar.type.lanes = std::min(scalar.type.lanes, 1);
      for (Id& operand : scalar.operands) operand = lanes_[operand][lane].id();
      result[lane] = builder_.append(std::move(scalar));
    }
    return result;
  }

  Lanes split_access(const Instruction& instruction) {
    const auto scalar = [&](int position) {
      return instruction.operands[position] == none ? Value() : lanes_[instruction.operands[position]][0];
    };
    const Address whole{static_cast<int>(instruction.immediate), scalar(index_operand), scalar(stride_operand),
                        scalar(guard_operand), instruction.hints};
    const bool is_store = instruction.op == Op::store;
    const Type type = is_store ? kernel_.type_of(instruction.operands[value_operand]) : instruction.type;
    const bool is_wide = whole.hints.aligned && !whole.stride.exists();
    const int width = is_wide ? std::min(type.lanes, widest_access / itemsize(type.dtype)) : 1;

    // Memory is always moved as unsigned integers, so that an output in its input's buffer is seen to alias it.
    Lanes lanes(type.lanes);
    if (is_store) std::ranges::transform(lanes_[instruction.operands[value_operand]], lanes.begin(), bits);
    for (int first = 0; first < type.lanes; first += width) {
      const std::span<Value> piece = std::span(lanes).subspan(first, width);
      if (is_store) {
        store_piece(whole, first, piece);
      } else {
        load_piece(whole, first, bits_dtype(type.dtype), piece);
      }
    }
    if (is_store) return {};
    for (Value& lane : lanes) lane = bitcast(lane, type.dtype);
    return lanes;
  }

  static bool is_counted(const Address& address) { return address.guard.exists() && address.guard.dtype() != bool_; }

  /// The address of lanes [first, first + width), which is open only if they all are.
  static Address part_of(const Address& whole, int first, int width) {
    return {.memory = whole.memory,
            .index = whole.index + (whole.stride.exists() ? whole.stride * first : whole.index.like(first)),
            .guard = is_counted(whole) ? whole.guard >= first + width : whole.guard,
            .hints = {.aligned = width > 1, .streaming = whole.hints.streaming}};
  }

  /// One lane of a piece that the count cuts short. Predicated accesses keep the code free of branches, so that a
  /// thread's loads are all in flight together.
  static Address leftover(const Address& whole, int lane, Value piece_is_open) {
    Address address = part_of(whole, lane, 1);
    address.guard = address.guard & !piece_is_open;
    return address;
  }

  void load_piece(const Address& whole, int first, DType dtype, std::span<Value> piece) {
    const int width = length(piece);
    const Address address = part_of(whole, first, width);
    const Value loaded = builder_.load_as(width > 1 ? word_type(width * itemsize(dtype)) : Type{dtype}, address);
    Lanes words(loaded.lanes());
    for (int word = 0; word < length(words); ++word) words[word] = extract(loaded, word);
    std::ranges::copy(regroup(words, dtype), piece.begin());
    for (int lane = 0; is_counted(whole) && lane < width - 1; ++lane) {
      piece[lane] = piece[lane] | builder_.load_as({dtype}, leftover(whole, first + lane, address.guard));
    }
  }

  void store_piece(const Address& whole, int first, std::span<const Value> piece) {
    const int width = length(piece);
    const Address address = part_of(whole, first, width);
    const int bytes = width * itemsize(piece[0].dtype());
    builder_.store(address, width > 1 ? pack(regroup(piece, word_type(bytes).dtype)) : piece[0]);
    for (int lane = 0; is_counted(whole) && lane < width - 1; ++lane) {
      builder_.store(leftover(whole, first + lane, address.guard), piece[lane]);
    }
  }

  const Kernel& kernel_;
  Builder builder_;
  std::vector<Lanes> lanes_;
};

}  // namespace

Kernel scalarize(const Kernel& kernel) { return Scalarizer(kernel).run(); }

}  // namespace isobit::passes
