#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace isobit::ir {
namespace {

Value resolve(const Input& input, Builder& builder, Type type) {
  return input.value.exists() ? splat(input.value, type.lanes) : builder.constant(type, input.number);
}

/// Gives numbers and scalars the type of the widest value among them.
std::vector<Value> unify(std::initializer_list<Input> inputs, int lanes = 1) {
  Value model;
  for (const Input& input : inputs) {
    if (!input.value.exists()) continue;
    model = input.value;
    lanes = std::max(lanes, model.lanes());
  }
  invariant(model.exists(), "an op needs one operand that is a value");
  std::vector<Value> values;
  for (const Input& input : inputs) values.push_back(resolve(input, model.builder(), {model.dtype(), lanes}));
  return values;
}

std::vector<Id> ids_of(std::span<const Value> values, std::span<const Variable> variables = {}) {
  std::vector<Id> ids(values.size() + variables.size());
  std::ranges::transform(variables, std::ranges::transform(values, ids.begin(), &Value::id).out, &Variable::id);
  return ids;
}

Value make(Opcode op, Type type, std::span<const Value> operands, uint64_t immediate = 0) {
  return operands[0].builder().append({op, type, ids_of(operands), immediate});
}

Value unary(Opcode op, Type type, Value x, uint64_t immediate = 0) { return make(op, type, {&x, 1}, immediate); }

/// Schedules are written for the general case, so their index arithmetic is full of +0 and ·1.
Value simplify_integer(Opcode op, Value a, Value b) {
  const auto left = a.constant_bits();
  const auto right = b.constant_bits();
  const bool zero_is_neutral = op == Opcode::add || op == Opcode::sub || op == Opcode::bit_or ||
                               op == Opcode::bit_xor || op == Opcode::shl || op == Opcode::shr;
  if ((zero_is_neutral && right == 0U) || ((op == Opcode::mul || op == Opcode::div) && right == 1U)) return a;
  if (((op == Opcode::add || op == Opcode::bit_or) && left == 0U) || (op == Opcode::mul && left == 1U)) return b;
  if ((op == Opcode::mul || op == Opcode::bit_and) && (left == 0U || right == 0U)) return a.like(0);
  return {};
}

Value arithmetic(Opcode op, std::initializer_list<Input> inputs) {
  const std::vector<Value> values = unify(inputs);
  if (values.size() == 2 && is_integer(values[0].dtype()) && values[0].type() == values[1].type()) {
    if (const Value simpler = simplify_integer(op, values[0], values[1]); simpler.exists()) return simpler;
  }
  return make(op, values[0].type(), values);
}

Value compare(Opcode op, const Input& a, const Input& b) {
  const std::vector<Value> values = unify({a, b});
  return make(op, values[0].type().with(bool_), values);
}

}  // namespace

Type Value::type() const { return builder_->kernel().type_of(id_); }

std::optional<uint64_t> Value::constant_bits() const {
  const Instruction& instruction = builder_->kernel().code[id_];
  return instruction.op == Opcode::constant ? std::optional(instruction.immediate) : std::nullopt;
}

Value Value::like(Scalar number) const { return builder_->constant(type(), number); }
Value Value::like_bits(uint64_t bits) const { return builder_->constant_bits(type(), bits); }

Variable::Variable(Value initial) : slot_(unary(Opcode::variable, initial.type(), initial)) {}
Value Variable::get() const { return unary(Opcode::read, slot_.type(), slot_); }
void Variable::set(Input value) const {
  make(Opcode::write, no_value, std::array{slot_, resolve(value, slot_.builder(), slot_.type())});
}

Address Address::from_lane(int lane) const {
  return {memory, index + (stride.exists() ? stride * lane : index.like(lane)), stride,
          is_counted() ? guard - lane : guard, hints};
}

Kernel Builder::finish() {
  verify(kernel_);
  return std::move(kernel_);
}

Value Builder::append(Instruction instruction) {
  kernel_.code.push_back(std::move(instruction));
  return {this, length(kernel_.code) - 1};
}

Value Builder::constant(Type type, Scalar number) {
  return constant_bits(type, encode("constant", number, type.dtype));
}

Value Builder::argument(Argument which, DType dtype) {
  kernel_.argument_count = std::max(kernel_.argument_count, which.position + 1);
  return append({Opcode::argument, {dtype}, {}, static_cast<uint64_t>(which.position)});
}

std::vector<Value> Builder::arguments(ArgumentList list, DType dtype) {
  std::vector<Value> values(list.count);
  for (int i = 0; i < list.count; ++i) values[i] = argument({list.first + i}, dtype);
  return values;
}

Value Builder::lane_numbers(Type type) {
  std::vector<Value> numbers(type.lanes);
  for (int lane = 0; lane < type.lanes; ++lane) numbers[lane] = constant({type.dtype}, lane);
  return pack(numbers);
}

int Builder::declare(Memory memory) {
  kernel_.memories.push_back(memory);
  return length(kernel_.memories) - 1;
}

Value Builder::load(const Address& address, int lanes) {
  return load_as({kernel_.memories[address.memory].dtype, lanes}, address);
}

Value Builder::load_as(Type type, const Address& address) {
  return append({Opcode::load,
                 type,
                 {address.index.id(), address.stride.id(), address.guard.id()},
                 static_cast<uint64_t>(address.memory),
                 address.hints});
}

void Builder::store(const Address& address, Value value) {
  append({Opcode::store,
          no_value,
          {address.index.id(), address.stride.id(), address.guard.id(), value.id()},
          static_cast<uint64_t>(address.memory),
          address.hints});
}

void Builder::copy_async(const Address& to, const Address& from) {
  const std::array operands{to.index, from.index, from.guard.exists() ? from.guard : constant({bool_}, true),
                            constant({int32}, from.memory)};
  append({Opcode::copy_async, no_value, ids_of(operands), static_cast<uint64_t>(to.memory)});
}

Value Builder::load_matrices(const Address& rows, int count, bool transposes) {
  return make(Opcode::load_matrices, {uint32, count}, std::array{rows.index, constant({bool_}, transposes)},
              rows.memory);
}

void Builder::arrive(const Address& mbarrier, int bytes, Value in_group) {
  std::vector operands{mbarrier.index, mbarrier.guard.exists() ? mbarrier.guard : constant({bool_}, true),
                       constant({int32}, bytes)};
  if (in_group.exists()) operands.push_back(in_group);
  make(Opcode::arrive, no_value, operands, mbarrier.memory);
}

void Builder::await(const Address& mbarrier, Value parity) {
  append({Opcode::await, no_value, {mbarrier.index.id(), parity.id()}, static_cast<uint64_t>(mbarrier.memory)});
}

int Builder::declare_map(mma::TensorMap map) {
  kernel_.tensor_maps.push_back(map);
  kernel_.argument_count = std::max(kernel_.argument_count, map.first_argument + 1 + 2 * map.rank);
  return length(kernel_.tensor_maps) - 1;
}

void Builder::copy_box(const Address& to, int map, std::span<const Value> coordinates, const Address& mbarrier,
                       bool is_multicast) {
  std::vector operands{mbarrier.index, convert(to.index, int32)};
  for (const Value coordinate : coordinates) operands.push_back(convert(coordinate, int32));
  append({.op = Opcode::copy_box,
          .operands = ids_of(operands),
          .immediate = static_cast<uint64_t>(mbarrier.memory),
          .box = {map, to.memory, is_multicast}});
}

void Builder::mma(MmaAttributes attributes, std::span<const Value> operands, std::span<const Variable> accumulators,
                  int memory) {
  append({.op = Opcode::mma,
          .operands = ids_of(operands, accumulators),
          .immediate = static_cast<uint64_t>(memory),
          .mma = attributes});
}

void Builder::fence_mmas(std::span<const Variable> accumulators) {
  append({Opcode::fence_mmas, no_value, ids_of({}, accumulators)});
}

void Builder::wait_mmas(uint64_t batches_left, std::span<const Variable> accumulators) {
  append({Opcode::wait_mmas, no_value, ids_of({}, accumulators), batches_left});
}

void Builder::if_then(Value condition, const Block& then, const Block& otherwise, Branch kind) {
  unary(Opcode::if_, no_value, condition, kind);
  then();
  if (otherwise) {
    append({Opcode::else_});
    otherwise();
  }
  append({Opcode::end});
}

void Builder::while_loop(const std::function<Value()>& condition, const Block& body) {
  append({Opcode::loop});
  unary(Opcode::break_unless, no_value, condition());
  body();
  append({Opcode::end});
}

void Builder::for_range(Input begin, Value end, Input step, const std::function<void(Value)>& body) {
  const Variable counter(resolve(begin, *this, end.type()));
  Value index;
  while_loop(
      [&] {
        index = counter.get();
        return index < end;
      },
      [&] {
        body(index);
        counter.set(index + step);
      });
}

Value operator+(Input a, Input b) { return arithmetic(Opcode::add, {a, b}); }
Value operator-(Input a, Input b) { return arithmetic(Opcode::sub, {a, b}); }
Value operator*(Input a, Input b) { return arithmetic(Opcode::mul, {a, b}); }
Value operator/(Input a, Input b) { return arithmetic(Opcode::div, {a, b}); }
Value operator%(Input a, Input b) { return arithmetic(Opcode::rem, {a, b}); }
Value operator&(Input a, Input b) { return arithmetic(Opcode::bit_and, {a, b}); }
Value operator|(Input a, Input b) { return arithmetic(Opcode::bit_or, {a, b}); }
Value operator^(Input a, Input b) { return arithmetic(Opcode::bit_xor, {a, b}); }
Value operator<<(Input a, Input b) { return arithmetic(Opcode::shl, {a, b}); }
Value operator>>(Input a, Input b) { return arithmetic(Opcode::shr, {a, b}); }
Value operator==(Input a, Input b) { return compare(Opcode::eq, a, b); }
Value operator!=(Input a, Input b) { return compare(Opcode::ne, a, b); }
Value operator<(Input a, Input b) { return compare(Opcode::lt, a, b); }
Value operator<=(Input a, Input b) { return compare(Opcode::le, a, b); }
Value operator>(Input a, Input b) { return compare(Opcode::lt, b, a); }
Value operator>=(Input a, Input b) { return compare(Opcode::le, b, a); }
Value operator-(Value x) { return is_float(x.dtype()) ? unary(Opcode::neg, x.type(), x) : 0 - x; }
Value operator~(Value x) { return x ^ x.like_bits(low_bits(bit_width(x.dtype()))); }
Value operator!(Value x) { return x ^ x.like(true); }

Value fma(Input a, Input b, Input c) { return arithmetic(Opcode::fma, {a, b, c}); }
Value sqrt(Value x) { return unary(Opcode::sqrt, x.type(), x); }
Value canonical(Value x) { return unary(Opcode::canonical, x.type(), x); }
Value uniform(Value x) { return unary(Opcode::uniform, x.type(), x); }
Value mul_halves(Input a, Input b) { return arithmetic(Opcode::mul_halves, {a, b}); }
Value min(Input a, Input b) { return arithmetic(Opcode::min, {a, b}); }
Value max(Input a, Input b) { return arithmetic(Opcode::max, {a, b}); }

Value abs(Value x) {
  if (is_float(x.dtype())) return unary(Opcode::abs, x.type(), x);
  return is_signed(x.dtype()) ? select(x < 0, -x, x) : x;
}

Value is_nan(Value x) { return compare(Opcode::ne, x, x); }

Value select(Value condition, Input a, Input b) {
  const std::vector<Value> arms = unify({a, b}, condition.lanes());
  return make(Opcode::select, arms[0].type(), std::array{splat(condition, arms[0].lanes()), arms[0], arms[1]});
}

Value convert(Value x, DType dtype) { return x.dtype() == dtype ? x : unary(Opcode::convert, x.type().with(dtype), x); }

Value bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (const auto known = x.constant_bits()) return x.builder().constant_bits(x.type().with(dtype), *known);
  return unary(Opcode::bitcast, x.type().with(dtype), x);
}

Value bits(Value x) { return bitcast(x, bits_dtype(x.dtype())); }
Value number_bits(Value x, DType dtype) { return unary(Opcode::number_bits, x.type().with(dtype), x); }

Value number_pair(Value low, Value high, DType dtype) {
  return make(dtype == float16 ? Opcode::pair_f16 : Opcode::pair_bf16, {uint32}, std::array{low, high}, 1);
}

Value splat(Value x, int lanes) {
  if (x.lanes() == lanes) return x;
  if (const auto known = x.constant_bits()) return x.builder().constant_bits({x.dtype(), lanes}, *known);
  return unary(Opcode::splat, {x.dtype(), lanes}, x);
}

Value pack(std::span<const Value> scalars) {
  return scalars.size() == 1 ? scalars[0] : make(Opcode::pack, {scalars[0].dtype(), length(scalars)}, scalars);
}

Value extract(Value vector, int lane) {
  return vector.lanes() == 1 ? vector : unary(Opcode::extract, {vector.dtype()}, vector, lane);
}

Value shuffle(Value a, Value b, std::vector<int> picks) {
  if (a.lanes() == 1) return picks[0] == 0 ? a : b;
  return a.builder().append(
      {.op = Opcode::shuffle, .type = a.type(), .operands = {a.id(), b.id()}, .picks = std::move(picks)});
}

Value any(Value flags) { return flags.lanes() == 1 ? flags : unary(Opcode::any, {bool_}, flags); }
Value exchange(Value x, int thread_mask) { return unary(Opcode::exchange, x.type(), x, thread_mask); }

}  // namespace isobit::ir
