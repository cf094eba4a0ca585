#include "ir/formula.h"

#include <algorithm>

#include "ir/interpreter.h"

namespace isobit::ir {

/// A scalar is held in every lane, so `splat` needs no step.
class Formula::Translator {
 public:
  Translator(const Kernel& kernel, std::span<const Id> outputs)
      : kernel_(kernel), is_needed_(kernel.code.size()), registers_(kernel.code.size()) {
    formula.constants_.resize(kernel.argument_count);
    for (const Id id : outputs) is_needed_[id] = true;
    for (Id id = length(kernel.code) - 1; id >= 0; --id) {
      is_needed_[id] = is_needed_[id] || has_effect(kernel.code[id].op);
      for (const Id operand : kernel.code[id].operands) {
        if (is_needed_[id] && operand != none) is_needed_[operand] = true;
      }
    }
  }

  /// Returns whether a formula may have that instruction.
  bool add(Id id) {
    const Instruction& instruction = kernel_.code[id];
    if (!is_needed_[id]) return true;
    const auto operand = [&](int position) { return registers_[instruction.operands[position]]; };
    switch (instruction.op) {
      case Opcode::argument: registers_[id] = static_cast<int>(instruction.immediate); break;
      case Opcode::constant: new_register(id, extend(instruction.immediate, instruction.type.dtype)); break;
      case Opcode::splat: registers_[id] = operand(0); break;
      case Opcode::variable:
      case Opcode::read: push({.op = Opcode::write, .out = new_register(id), .operands = {operand(0)}}); break;
      case Opcode::write: push({.op = Opcode::write, .out = operand(0), .operands = {operand(1)}}); break;
      case Opcode::any: push({.op = Opcode::any, .out = new_register(id), .operands = {operand(0)}}); break;
      case Opcode::if_: open_.push_back({.exits = {push({.op = Opcode::if_, .operands = {operand(0)}})}}); break;
      case Opcode::loop: open_.push_back({.start = length(formula.steps_)}); break;
      case Opcode::break_unless:
        innermost_loop().exits.push_back(push({.op = Opcode::if_, .operands = {operand(0)}}));
        break;
      case Opcode::else_: {
        const int past_otherwise = push({.op = Opcode::else_});
        close_region();
        open_.push_back({.exits = {past_otherwise}});
        break;
      }
      case Opcode::end: close_region(); break;
      default: return add_lanewise(id, instruction);
    }
    return true;
  }

  int register_of(Id id) const { return registers_[id]; }

  Formula formula;

 private:
  struct Region {
    /// A loop's first step, or -1.
    int start = -1;
    /// The steps that jump to its end.
    std::vector<int> exits{};
  };

  bool add_lanewise(Id id, const Instruction& instruction) {
    if (!is_lanewise(instruction.op)) return false;
    Step step{instruction.op, kernel_.type_of(instruction.operands.back()).dtype, instruction.type.dtype,
              new_register(id)};
    std::ranges::transform(instruction.operands, step.operands.begin(), [&](Id each) { return registers_[each]; });
    push(step);
    return true;
  }

  int new_register(Id id, uint64_t word = 0) {
    formula.constants_.push_back(word);
    return registers_[id] = length(formula.constants_) - 1;
  }

  int push(const Step& step) {
    formula.steps_.push_back(step);
    return length(formula.steps_) - 1;
  }

  Region& innermost_loop() {
    return *std::ranges::find_if(open_.rbegin(), open_.rend(), [](const Region& region) { return region.start >= 0; });
  }

  void close_region() {
    if (open_.back().start >= 0) push({.op = Opcode::else_, .out = open_.back().start});
    for (const int exit : open_.back().exits) formula.steps_[exit].out = length(formula.steps_);
    open_.pop_back();
  }

  const Kernel& kernel_;
  std::vector<bool> is_needed_;
  std::vector<int> registers_;
  std::vector<Region> open_;
};

std::optional<Formula> Formula::of(const Kernel& kernel, std::span<const Id> outputs) {
  Translator translator(kernel, outputs);
  for (Id id = 0; id < length(kernel.code); ++id) {
    if (!translator.add(id)) return std::nullopt;
  }
  for (const Id id : outputs) translator.formula.outputs_.push_back(translator.register_of(id));
  return std::move(translator.formula);
}

void Formula::make_room() {
  room_ = static_cast<int>(ceil_pow2(lanes_));
  registers_.clear();
  for (const uint64_t word : constants_) registers_.insert(registers_.end(), room_, word);
}

void Formula::run() {
  for (int next = 0; next < length(steps_);) {
    const auto& [op, source, result, out, operands] = steps_[next++];
    const uint64_t* const first = value(operands[0]);
    switch (op) {
      case Opcode::write: std::copy_n(first, lanes_, value(out)); break;
      case Opcode::any: std::fill_n(value(out), lanes_, *std::max_element(first, first + lanes_)); break;
      case Opcode::if_: next = *first == 0 ? out : next; break;
      case Opcode::else_: next = out; break;
      default:
        compute_lanes(op, source, result, std::span(value(out), lanes_), first, value(operands[1]), value(operands[2]));
    }
  }
}

}  // namespace isobit::ir
