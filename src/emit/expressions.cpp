#include "emit/expressions.h"

#include <cmath>

#include "base/check.h"
#include "base/text.h"

namespace isobit::emit {

using namespace ir;

Expressions::Expressions(const Kernel& kernel, const Dialect& dialect) : kernel_(kernel), dialect_(dialect) {
  for (const Instruction& instruction : kernel.code) {
    const int size = itemsize(instruction.type.dtype);
    if (instruction.type.lanes > 1 && size > itemsize(mask_dtype_)) mask_dtype_ = signed_of_size(size);
  }
}

Type Expressions::representation(Type type) const {
  if (type.dtype == bool_ && type.lanes > 1) return type.with(mask_dtype_);
  return is_narrow_float(type.dtype) ? type.with(bits_dtype(type.dtype)) : type;
}

std::string Expressions::type(Type type) {
  type = representation(type);
  if (type.lanes > 1 && dialect_.has_vectors()) {
    typedefs_.insert(fmt::format("typedef {} {} __attribute__((vector_size({})));\n", name(Type{type.dtype}),
                                 name(type), type.bytes()));
  }
  return name(type);
}

std::string Expressions::unaligned_type(Type type) {
  type = representation(type);
  typedefs_.insert(fmt::format("typedef {} {}_unaligned __attribute__((vector_size({}), aligned(1)));\n",
                               name(Type{type.dtype}), name(type), type.bytes()));
  return name(type) + "_unaligned";
}

std::string Expressions::typedefs() const { return join(typedefs_, ""); }

std::string Expressions::literal(uint64_t bits, DType dtype) {
  if (dtype == float32 || dtype == float64) {
    const double number = decode_float(bits, dtype);
    if (std::isfinite(number)) return fmt::format("({:a}{})", number, dtype == float32 ? "f" : "");
    return fmt::format("{}_of_bits({})", type({dtype}), literal(bits, bits_dtype(dtype)));
  }
  if (dtype == bool_ || (dtype == int32 && bits <= highest_bits(int32))) return std::to_string(bits);
  return fmt::format(fmt::runtime(bits < 1024 ? "({}){}" : "({}){:#x}u"), type({dtype}), bits);
}

std::string Expressions::repeated(Type vector, const std::string& scalar) {
  return fmt::format("(({}){{TIMES{}({}{})}})", type(vector), vector.lanes, vector.dtype == bool_ ? "-" : "", scalar);
}

std::string Expressions::value(Id id) {
  const Instruction& instruction = kernel_.code[id];
  if (instruction.op != Opcode::constant) return fmt::format("v{}", id);
  const std::string scalar = literal(instruction.immediate, instruction.type.dtype);
  return instruction.type.lanes > 1 ? repeated(instruction.type, scalar) : scalar;
}

std::string Expressions::cast(Type to, const std::string& x) { return fmt::format("({})({})", type(to), x); }

/// Converts a vector of integers. GCC handles a factor of two well, and larger ones a lane at a time.
std::string Expressions::resize(const std::string& x, Type from, DType to) {
  const int size = itemsize(from.dtype);
  if (size == itemsize(to)) return from.dtype == to ? x : cast(from.with(to), x);
  const int next_size = size < itemsize(to) ? 2 * size : size / 2;
  const Type next = from.with(is_signed(from.dtype) ? signed_of_size(next_size) : unsigned_of_size(next_size));
  return resize(fmt::format("__builtin_convertvector({}, {})", x, type(next)), next, to);
}

std::string Expressions::mask(Id flags, Type to) {
  return flags == none ? repeated(to, "-1") : resize(value(flags), to.with(mask_dtype_), to.dtype);
}

/// Signed overflow is undefined in C, and narrow unsigned scalars are promoted to signed, so go through unsigned.
std::string Expressions::wrapping(const Instruction& instruction, std::string_view symbol) {
  const Type own = instruction.type;
  const std::string a = value(instruction.operands[0]);
  const std::string b = value(instruction.operands[1]);
  const Type safe = own.with(own.lanes == 1 && itemsize(own.dtype) < 4 ? uint32 : bits_dtype(own.dtype));
  if (is_float(own.dtype) || own == safe) return fmt::format("{} {} {}", a, symbol, b);
  return cast(own, fmt::format("({0}){1} {2} ({0}){3}", type(safe), a, symbol, b));
}

std::string Expressions::comparison(const Instruction& instruction, std::string_view symbol) {
  const Type compared = kernel_.type_of(instruction.operands[0]);
  std::string test = fmt::format("{} {} {}", value(instruction.operands[0]), symbol, value(instruction.operands[1]));
  if (compared.lanes == 1) return test;
  const Type mask = compared.with(signed_of_size(itemsize(compared.dtype)));
  return resize(cast(mask, test), mask, mask_dtype_);
}

std::string Expressions::selection(const Instruction& instruction) {
  const std::string condition = value(instruction.operands[0]);
  const std::string a = value(instruction.operands[1]);
  const std::string b = value(instruction.operands[2]);
  if (instruction.type.lanes == 1) return fmt::format("{} ? {} : {}", condition, a, b);
  const Type own = representation(instruction.type);
  const Type mask = own.with(signed_of_size(itemsize(own.dtype)));
  return cast(own, fmt::format("({1} & ({0}){2}) | (~{1} & ({0}){3})", type(mask),
                               resize(condition, own.with(mask_dtype_), mask.dtype), a, b));
}

std::string Expressions::conversion(const Instruction& instruction) {
  const Type from = kernel_.type_of(instruction.operands[0]);
  const Type to = instruction.type;
  const std::string x = value(instruction.operands[0]);
  invariant(!is_half(from.dtype) && !is_half(to.dtype), "a 16-bit float conversion was neither spelled nor expanded");
  if (to.lanes == 1) return cast(to, x);
  if (is_integer(from.dtype) && is_integer(to.dtype)) return resize(x, from, to.dtype);
  return fmt::format("__builtin_convertvector({}, {})", x, type(to));
}

std::string Expressions::reinterpretation(const Instruction& instruction) {
  const Type from = representation(kernel_.type_of(instruction.operands[0]));
  const Type to = representation(instruction.type);
  const std::string x = value(instruction.operands[0]);
  if (to.lanes > 1) return cast(to, x);
  if (is_float(to.dtype)) return fmt::format("{}_of_bits({})", type(to), x);
  return cast(to, is_float(from.dtype) ? fmt::format("bits_of_{}({})", type(from), x) : x);
}

std::string Expressions::lane_movement(const Instruction& instruction) {
  const Type own = instruction.type;
  const std::string first = value(instruction.operands[0]);
  switch (instruction.op) {
    case Opcode::splat: return repeated(own, first);
    case Opcode::pack: {
      const std::string lanes =
          join(instruction.operands, ", ", [&](Id lane) { return (own.dtype == bool_ ? "-" : "") + value(lane); });
      return fmt::format(fmt::runtime(dialect_.has_vectors() ? "({}){{{}}}" : "make_{}({})"), type(own), lanes);
    }
    case Opcode::extract:
      if (!dialect_.names_lanes) return fmt::format("{}[{}]", first, instruction.immediate);
      return fmt::format("{}.{}", first, "xyzw"[instruction.immediate]);
    case Opcode::shuffle:
      return fmt::format("SHUFFLE({}, {}, {}, {})", type(own.with(bits_dtype(representation(own).dtype))), first,
                         value(instruction.operands[1]),
                         join(instruction.picks, ", ", [](int pick) { return std::to_string(pick); }));
    default: {
      std::string found = first + "[0]";
      for (int lane = 1; lane < kernel_.type_of(instruction.operands[0]).lanes; ++lane) {
        found += fmt::format(" | {}[{}]", first, lane);
      }
      return found;
    }
  }
}

std::string Expressions::expression(const Instruction& instruction) {
  const Type own = instruction.type;
  const auto operand = [&](int position) { return value(instruction.operands[position]); };
  const auto infix = [&](std::string_view symbol) { return fmt::format("{} {} {}", operand(0), symbol, operand(1)); };
  switch (instruction.op) {
    case Opcode::argument: {
      const std::string argument = fmt::format(fmt::runtime(dialect_.argument), instruction.immediate);
      if (own.dtype != float32 && own.dtype != float64) return cast(own, argument);
      return fmt::format("{}_of_bits({})", type(own), cast({bits_dtype(own.dtype)}, argument));
    }
    case Opcode::group_id: return cast(own, kernel_.members > 0 ? "group" : std::string(dialect_.group_id));
    case Opcode::thread_id: return cast(own, std::string(dialect_.thread_id));
    case Opcode::add: return wrapping(instruction, "+");
    case Opcode::sub: return wrapping(instruction, "-");
    case Opcode::mul: return wrapping(instruction, "*");
    case Opcode::shl: return wrapping(instruction, "<<");
    case Opcode::div: return infix("/");
    case Opcode::rem: return infix("%");
    case Opcode::shr: return infix(">>");
    case Opcode::bit_and: return infix("&");
    case Opcode::bit_or: return infix("|");
    case Opcode::bit_xor: return infix("^");
    case Opcode::neg: return "-" + operand(0);
    case Opcode::abs: {
      const Type words = own.with(bits_dtype(own.dtype));
      return cast(own, cast(words, operand(0)) + " & " + literal(sign_bit(own.dtype) - 1, words.dtype));
    }
    case Opcode::eq: return comparison(instruction, "==");
    case Opcode::ne: return comparison(instruction, "!=");
    case Opcode::lt: return comparison(instruction, "<");
    case Opcode::le: return comparison(instruction, "<=");
    case Opcode::select: return selection(instruction);
    case Opcode::convert: return conversion(instruction);
    case Opcode::bitcast:
    case Opcode::number_bits: return reinterpretation(instruction);
    case Opcode::splat:
    case Opcode::pack:
    case Opcode::extract:
    case Opcode::shuffle:
    case Opcode::any: return lane_movement(instruction);
    case Opcode::variable:
    case Opcode::read: return operand(0);
    default: fail<InternalError>("the dialect has no spelling for {} on {}", name(instruction.op), name(own));
  }
}

}  // namespace isobit::emit
