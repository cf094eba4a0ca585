#include <algorithm>
#include <numeric>
#include <span>

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/scalar_access.h"

namespace isobit::passes {
namespace {

using namespace ir;
using Pieces = std::vector<Value>;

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
    if (instruction.type.lanes > 1) widest_element = std::max(widest_element, itemsize(instruction.type.dtype));
  }
  const int width = abilities.register_bytes / widest_element;
  return most_lanes <= width ? kernel : Splitter(kernel, abilities, std::max(width, 1)).run();
}

}  // namespace isobit::passes
