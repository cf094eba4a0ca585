#include <array>

#include "base/check.h"
#include "base/text.h"
#include "ir/ir.h"

namespace isobit::ir {
namespace {

std::string print_constant(uint64_t bits, DType dtype) {
  if (is_float(dtype)) return fmt::format("{}", decode_float(bits, dtype));
  return is_signed(dtype) ? std::to_string(static_cast<int64_t>(extend(bits, dtype))) : std::to_string(bits);
}

std::string print_details(const Instruction& instruction) {
  switch (instruction.op) {
    case Opcode::constant: return " " + print_constant(instruction.immediate, instruction.type.dtype);
    case Opcode::argument:
    case Opcode::extract:
    case Opcode::wait_copies:
    case Opcode::wait_mmas:
    case Opcode::exchange: return fmt::format(" #{}", instruction.immediate);
    case Opcode::shuffle:
      return " [" + join(instruction.picks, " ", [](int pick) { return std::to_string(pick); }) + "]";
    case Opcode::mma: {
      const auto& [row, first_k, is_across, rows, starts_from_zero] = instruction.mma;
      if (!row->is_async()) return fmt::format(" {}", row->name);
      return fmt::format(" {} m{} k={} across={:d}{:d}", row->name, instruction.immediate, first_k, is_across[0],
                         is_across[1]);
    }
    case Opcode::copy_box:
      return fmt::format("{} m{} t{} m{}", instruction.box.is_multicast ? " multicast" : "", instruction.immediate,
                         instruction.box.map, instruction.box.memory);
    case Opcode::arrive:
    case Opcode::await:
    case Opcode::load_matrices:
    case Opcode::load:
    case Opcode::store:
    case Opcode::increase:
    case Opcode::share:
    case Opcode::copy_async:
    case Opcode::prefetch:
      return fmt::format("{}{} m{}", instruction.hints.aligned ? " aligned" : "",
                         instruction.hints.streaming ? " streaming" : "", instruction.immediate);
    default: return "";
  }
}

}  // namespace

std::string_view name(Opcode op) {
  // clang-format off
  constexpr auto names = std::to_array<std::string_view>({
    "constant", "argument", "group_id", "thread_id", "warp_id",
    "add", "sub", "mul", "div", "rem", "fma", "sqrt", "canonical", "min", "max", "neg", "abs", "mul_halves", "uniform",
    "and", "or", "xor", "shl", "shr",
    "eq", "ne", "lt", "le", "select",
    "convert", "pair_f16", "pair_bf16", "bitcast", "number_bits",
    "splat", "pack", "extract", "shuffle", "any",
    "variable", "read", "write",
    "load", "store", "increase", "prefetch",
    "load_matrices", "exchange", "barrier", "share",
    "copy_async", "commit_copies", "wait_copies", "fence_stores", "arrive", "await", "copy_box",
    "mma", "fence_mmas", "commit_mmas", "wait_mmas",
    "if", "else", "loop", "break_unless", "exit", "end"});
  // clang-format on
  static_assert(names.size() == static_cast<int>(Opcode::end) + 1);
  return names[static_cast<int>(op)];
}

std::string name(Type type) {
  const std::string scalar(row_of(type.dtype).short_name);
  return type.lanes > 1 ? scalar + "x" + std::to_string(type.lanes) : scalar;
}

std::string print(const Kernel& kernel, Id id) {
  const Instruction& instruction = kernel.code[id];
  std::string text = instruction.type == no_value ? "" : fmt::format("v{}: {} = ", id, name(instruction.type));
  text.append(name(instruction.op)).append(print_details(instruction));
  if (instruction.operands.empty()) return text;
  return text + " " + join(instruction.operands, ", ", [](Id operand) {
           return operand == none ? std::string("_") : fmt::format("v{}", operand);
         });
}

std::string print(const Kernel& kernel) {
  std::string text =
      fmt::format("kernel {} (group of {}, {} arguments)\n", kernel.name, kernel.group_size, kernel.argument_count);
  for (int number = 0; number < length(kernel.memories); ++number) {
    const Memory& memory = kernel.memories[number];
    constexpr std::array spaces{"global", "shared", "local"};
    text += fmt::format(
        "  m{}: {} {}[{}]\n", number, memory.is_mailbox ? "mailbox" : spaces[static_cast<int>(memory.space)],
        name(Type{memory.dtype}), memory.space == Memory::Space::global ? "" : std::to_string(memory.size));
  }
  std::size_t depth = 1;
  for (Id id = 0; id < length(kernel.code); ++id) {
    const Opcode op = kernel.code[id].op;
    if ((op == Opcode::else_ || op == Opcode::end) && depth > 1) --depth;
    text += std::string(2 * depth, ' ') + print(kernel, id) + "\n";
    if (op == Opcode::if_ || op == Opcode::else_ || op == Opcode::loop) ++depth;
  }
  return text;
}

}  // namespace isobit::ir
