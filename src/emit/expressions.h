#pragma once

#include <set>
#include <string>

#include "emit/dialect.h"
#include "ir/ir.h"

namespace isobit::emit {

/// Writes the types of one kernel, and those of its instructions that are C expressions.
class Expressions {
 public:
  Expressions(const ir::Kernel& kernel, const Dialect& dialect);

  /// A 16-bit float is a u16. A vector of bool is a vector of signed integers, each 0 or -1.
  std::string type(ir::Type type);
  ir::Type representation(ir::Type type) const;
  /// A vector type that may lie anywhere in memory.
  std::string unaligned_type(ir::Type type);
  /// Definitions of the vector types named so far.
  std::string typedefs() const;

  /// How other instructions refer to a value: a literal, or its variable.
  std::string value(ir::Id id);
  std::string expression(const ir::Instruction& instruction);
  /// A vector of bool as the signed integers of `to`. If there is none, all lanes are on.
  std::string mask(ir::Id flags, ir::Type to);

 private:
  std::string literal(uint64_t bits, DType dtype);
  std::string repeated(ir::Type vector, const std::string& scalar);
  std::string cast(ir::Type to, const std::string& x);
  std::string resize(const std::string& x, ir::Type from, DType to);
  std::string wrapping(const ir::Instruction& instruction, std::string_view symbol);
  std::string comparison(const ir::Instruction& instruction, std::string_view symbol);
  std::string selection(const ir::Instruction& instruction);
  std::string conversion(const ir::Instruction& instruction);
  std::string reinterpretation(const ir::Instruction& instruction);
  std::string lane_movement(const ir::Instruction& instruction);

  const ir::Kernel& kernel_;
  const Dialect& dialect_;
  /// As wide as the widest vector element, so that masks mostly need no conversion.
  DType mask_dtype_ = int8;
  std::set<std::string> typedefs_;
};

}  // namespace isobit::emit
