#pragma once

#include "ir/interpreter.h"
#include "lang/program.h"

namespace isobit::lang {

/// What one call knows before its first launch: two words for each statement, which hold a host value's parts.
class HostValues {
 public:
  explicit HostValues(int statements) : words_(2 * statements) {}

  void set(Id id, PartBits bits) { std::ranges::copy(bits, words_.begin() + 2 * id); }
  PartBits get(Id id) const { return {words_[2 * id], words_[2 * id + 1]}; }
  /// Reads a value whose dtype is int64.
  int64_t integer(Id id) const { return static_cast<int64_t>(words_[2 * id]); }
  std::span<uint64_t> words() { return words_; }
  bool operator==(const HostValues&) const = default;

 private:
  std::vector<uint64_t> words_;
};

/// Computes a program's host values with the IR's own arithmetic, so that they are the same on every machine.
class HostCode {
 public:
  explicit HostCode(const Program& program);

  /// Gives values in which only the literals are filled in.
  HostValues start() const { return literals_; }
  /// Fills in the rest, from the arguments and the sizes.
  void run(HostValues& values) const;

 private:
  HostValues literals_;
  ir::Interpreter interpreter_;
};

}  // namespace isobit::lang
