#pragma once

#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "base/immovable.h"
#include "ir/ir.h"

namespace isobit::ir {

class Builder;

/// A value in the kernel being built, or no value. Operators on values append instructions.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, Id id) : builder_(builder), id_(id) {}

  bool exists() const { return id_ != none; }
  Id id() const { return id_; }
  Builder& builder() const { return *builder_; }
  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  /// The bits, if this is a constant.
  std::optional<uint64_t> constant_bits() const;

  /// A constant of this value's type.
  Value like(Scalar number) const;
  Value like_bits(uint64_t bits) const;

 private:
  Builder* builder_ = nullptr;
  Id id_ = none;
};

/// A value, or a C++ number that takes the type of the values beside it. Scalars are splat to meet vectors.
struct Input {
  Input(Value given) : value(given) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Input(T given) : number(given) {}

  Value value;
  Scalar number;
};

/// Names one of the 64-bit numbers that a launch passes.
struct Argument {
  int position = -1;
};

/// Names several of them, such as an array's strides.
struct ArgumentList {
  int first = 0;
  int count = 0;
};

class Variable {
 public:
  explicit Variable(Value initial);
  Value get() const;
  void set(Input value) const;
  Id id() const { return slot_.id(); }

 private:
  Value slot_;
};

/// The operands of a load or a store; see Opcode::load.
struct Address {
  int memory;
  Value index;
  Value stride{};
  Value guard{};
  Hints hints{};

  bool is_counted() const { return guard.exists() && guard.dtype() != bool_; }
  bool is_lanewise() const { return index.lanes() > 1; }
  /// The address of a narrower vector that starts at this lane.
  Address from_lane(int lane) const;
};

class Builder : Immovable {
 public:
  using Block = std::function<void()>;

  /// Continues `kernel`, which is often empty but for its name.
  explicit Builder(Kernel kernel) : kernel_(std::move(kernel)) {}

  const Kernel& kernel() const { return kernel_; }
  /// Verifies the kernel and gives it up.
  Kernel finish();

  Value append(Instruction instruction);

  Value constant(Type type, Scalar number);
  Value constant_bits(Type type, uint64_t bits) { return append({Opcode::constant, type, {}, bits}); }
  Value argument(Argument which, DType dtype = int64);
  std::vector<Value> arguments(ArgumentList list, DType dtype = int64);
  Value group_id(DType dtype) { return append({Opcode::group_id, {dtype}}); }
  Value thread_id(DType dtype) { return append({Opcode::thread_id, {dtype}}); }
  Value warp_id() { return append({Opcode::warp_id, {int32}}); }
  /// The vector 0, 1, 2, ...
  Value lane_numbers(Type type);

  int declare(Memory memory);
  void make_mailbox(int memory) { kernel_.memories[memory].is_mailbox = true; }
  void make_dynamic(int memory) { kernel_.memories[memory].is_dynamic = true; }
  void grow(int memory, int size) { kernel_.memories[memory].size = std::max(kernel_.memories[memory].size, size); }
  Value load(const Address& address, int lanes = 1);
  Value load_as(Type type, const Address& address);
  Value load_matrices(const Address& rows, int count, bool transposes);
  void store(const Address& address, Value value);
  void increase(int memory, Value index, Value by) {
    append({Opcode::increase, no_value, {index.id(), by.id()}, static_cast<uint64_t>(memory)});
  }
  void prefetch(int memory, Value index) {
    append({Opcode::prefetch, no_value, {index.id()}, static_cast<uint64_t>(memory)});
  }
  void share(int memory, Value word, int cluster_size) {
    form_clusters(cluster_size);
    append({Opcode::share, no_value, {word.id()}, static_cast<uint64_t>(memory)});
  }
  void start_early() { kernel_.starts_early = true; }
  void form_clusters(int size) { kernel_.cluster_size = size; }
  void barrier() { append({Opcode::barrier}); }
  void leave_room_for(int groups) { kernel_.resident_groups = groups; }

  /// If `from` has a guard, that is a bool.
  void copy_async(const Address& to, const Address& from);
  void commit_copies() { append({Opcode::commit_copies}); }
  void wait_copies(uint64_t batches_left) { append({Opcode::wait_copies, no_value, {}, batches_left}); }
  void fence_stores() { append({Opcode::fence_stores}); }
  /// An mbarrier's address may have a guard, which says which threads arrive.
  void arrive(const Address& mbarrier, int bytes = 0, Value in_group = {});
  void await(const Address& mbarrier, Value parity);
  int declare_map(mma::TensorMap map);
  void copy_box(const Address& to, int map, std::span<const Value> coordinates, const Address& mbarrier,
                bool is_multicast);
  void mma(MmaAttributes attributes, std::span<const Value> operands, std::span<const Variable> accumulators,
           int memory);
  void fence_mmas(std::span<const Variable> accumulators);
  void commit_mmas() { append({Opcode::commit_mmas}); }
  void wait_mmas(uint64_t batches_left, std::span<const Variable> accumulators = {});

  void if_then(Value condition, const Block& then, const Block& otherwise = {}, Branch kind = plain_branch);
  void if_rarely(Value condition, const Block& then) { if_then(condition, then, {}, rare_branch); }
  void exit() { append({Opcode::exit}); }
  void while_loop(const std::function<Value()>& condition, const Block& body);
  /// Visits begin, begin + step, ... below `end`.
  void for_range(Input begin, Value end, Input step, const std::function<void(Value)>& body);

 private:
  Kernel kernel_;
};

Value operator+(Input a, Input b);
Value operator-(Input a, Input b);
Value operator*(Input a, Input b);
Value operator/(Input a, Input b);
Value operator%(Input a, Input b);
Value operator&(Input a, Input b);
Value operator|(Input a, Input b);
Value operator^(Input a, Input b);
Value operator<<(Input a, Input b);
Value operator>>(Input a, Input b);
Value operator==(Input a, Input b);
Value operator!=(Input a, Input b);
Value operator<(Input a, Input b);
Value operator<=(Input a, Input b);
Value operator>(Input a, Input b);
Value operator>=(Input a, Input b);
Value operator-(Value x);
Value operator~(Value x);
Value operator!(Value x);

Value fma(Input a, Input b, Input c);
Value sqrt(Value x);
Value canonical(Value x);
Value uniform(Value x);
Value mul_halves(Input a, Input b);
Value min(Input a, Input b);
Value max(Input a, Input b);
Value abs(Value x);
Value is_nan(Value x);
Value select(Value condition, Input a, Input b);

Value convert(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
/// The bits of `x`, as an unsigned integer.
Value bits(Value x);
Value number_bits(Value x, DType dtype);
/// Rounds two float32 to a 16-bit `dtype`, as an operand of a matrix instruction.
Value number_pair(Value low, Value high, DType dtype);

Value splat(Value x, int lanes);
Value pack(std::span<const Value> scalars);
Value extract(Value vector, int lane);
Value shuffle(Value a, Value b, std::vector<int> picks);
Value any(Value flags);
Value exchange(Value x, int thread_mask);

}  // namespace isobit::ir
