#include <algorithm>

#include "base/check.h"
#include "ir/ir.h"

namespace isobit::ir {
namespace {

bool is_computed_float(DType dtype) { return dtype == float32 || dtype == float64; }
bool is_number(DType dtype) { return is_integer(dtype) || is_computed_float(dtype); }
bool is_bitwise(DType dtype) { return !is_float(dtype); }
bool is_any(DType /*dtype*/) { return true; }

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), visible_(kernel.code.size(), false) {}

  void run() {
    for (const Memory& memory : kernel_.memories) {
      invariant(memory.dtype != bool_ && (memory.space == Memory::Space::global || memory.size > 0),
                "kernel {}: a memory holds bool or nothing", kernel_.name);
    }
    for (id_ = 0; id_ < length(kernel_.code); ++id_) {
      check_operands();
      expect(!is_complex(current().type.dtype), "a complex number is two values");
      check_types();
      track_regions();
      visible_[id_] = current().type != no_value;
    }
    invariant(regions_.empty(), "kernel {}: a region is never ended", kernel_.name);
  }

 private:
  const Instruction& current() const { return kernel_.code[id_]; }
  Type operand(int position) const { return kernel_.type_of(current().operands[position]); }

  void expect(bool holds, std::string_view rule) const {
    if (!holds) fail<InternalError>("kernel {}: `{}` breaks a rule: {}", kernel_.name, print(kernel_, id_), rule);
  }
  void expect_count(int count) const { expect(length(current().operands) == count, "wrong number of operands"); }

  void expect_alike(int count, bool (*takes)(DType)) const {
    expect_count(count);
    for (int position = 1; position < count; ++position)
      expect(operand(position) == operand(0), "operand types differ");
    expect(takes(operand(0).dtype), "the op does not take this dtype");
  }
  void expect_result(Type type) const { expect(current().type == type, "wrong result type"); }
  void expect_arithmetic(int count, bool (*takes)(DType)) const {
    expect_alike(count, takes);
    expect_result(operand(0));
  }

  void check_operands() const {
    const Opcode op = current().op;
    const bool is_access = op == Opcode::load || op == Opcode::store;
    const int accumulators = op >= Opcode::mma && op <= Opcode::wait_mmas ? length(current().accumulators()) : 0;
    for (int position = 0; position < length(current().operands); ++position) {
      const Id used = current().operands[position];
      if (used == none && is_access && (position == stride_operand || position == guard_operand)) continue;
      expect(used >= 0 && used < id_ && visible_[used], "an operand is not defined here");
      const bool wants_variable = (position == 0 && (op == Opcode::read || op == Opcode::write)) ||
                                  position >= length(current().operands) - accumulators;
      expect((kernel_.code[used].op == Opcode::variable) == wants_variable,
             "variables are named only by read and write, and as accumulators");
    }
    expect(
        has_effect(op) ? current().type == no_value : std::has_single_bit(static_cast<unsigned>(current().type.lanes)),
        "a value has a power of two of lanes, and an effect has none");
  }

  void check_element(int lanes = 1) const {
    expect(current().immediate < kernel_.memories.size(), "no such memory");
    expect(operand(index_operand).lanes == lanes && is_signed(operand(index_operand).dtype),
           "an index is signed, and a scalar unless each lane has one");
  }

  void check_access(Type moved) const {
    const bool is_lanewise = operand(index_operand).lanes > 1;
    check_element(is_lanewise ? moved.lanes : 1);
    const Id stride = current().operands[stride_operand];
    const Id guard = current().operands[guard_operand];
    if (is_lanewise) {
      return expect(stride == none && (guard == none || operand(guard_operand) == moved.with(bool_)) &&
                        moved.dtype == kernel_.memories[current().immediate].dtype,
                    "an index for each lane goes with no stride, a bool for each lane, and the memory's dtype");
    }
    expect(stride == none || operand(stride_operand) == operand(index_operand), "a stride has the index's type");
    const bool counted = guard != none && operand(guard_operand) != Type{bool_};
    expect(!counted || operand(guard_operand) == operand(index_operand), "a guard is a bool or has the index's type");
    expect(!kernel_.memories[current().immediate].is_mailbox || moved == Type{uint64}, "a mailbox moves one word");
    expect(moved.dtype != bool_, "memory holds no bool");
    const bool is_one_piece = moved.lanes == 1 || (current().hints.aligned && moved.bytes() <= 16);
    expect(moved.dtype == kernel_.memories[current().immediate].dtype || (stride == none && !counted && is_one_piece),
           "an access of another dtype has no stride or count, and is a scalar or up to 16 aligned bytes");
  }

  void check_increase() const {
    expect_count(2);
    check_element();
    const Memory& memory = kernel_.memories[current().immediate];
    expect(memory.space == Memory::Space::shared && memory.dtype == uint32 && operand(1) == Type{uint32},
           "threads increase a uint32 in shared memory");
  }

  void check_share() const {
    expect_count(1);
    expect(operand(0) == Type{uint32} && regions_.empty() && kernel_.cluster_size > 1,
           "the groups of a cluster share a uint32 at the top level");
    expect(current().immediate < kernel_.memories.size(), "no such memory");
    const Memory& memory = kernel_.memories[current().immediate];
    expect(memory.space == Memory::Space::shared && memory.dtype == uint32 && memory.size <= kernel_.group_size &&
               memory.size % kernel_.cluster_size == 0,
           "they fill a shared memory of uint32, with a thread for each element");
  }

  void check_copy() const {
    expect_count(4);
    check_element();
    const Memory& to = kernel_.memories[current().immediate];
    const Instruction& from = kernel_.code[current().operands[3]];
    expect(to.space == Memory::Space::shared && from.op == Opcode::constant &&
               from.immediate < kernel_.memories.size() &&
               kernel_.memories[from.immediate].space == Memory::Space::global &&
               kernel_.memories[from.immediate].dtype == to.dtype && operand(2) == Type{bool_},
           "it goes from global to shared memory of one dtype, if a bool holds");
  }

  void check_mbarrier(int least_operands, int most_operands) const {
    const int count = length(current().operands);
    expect(count >= least_operands && count <= most_operands, "wrong number of operands");
    check_element();
    expect(kernel_.memories[current().immediate].arrivals > 0, "the memory holds no mbarriers");
    for (int position = 1; position < count; ++position) {
      const bool is_guard = current().op == Opcode::arrive && position == 1;
      expect(operand(position) == Type{is_guard ? bool_ : int32}, "an operand has the wrong type");
    }
  }

  void check_box() const {
    const BoxAttributes& box = current().box;
    expect(box.map < length(kernel_.tensor_maps) && box.memory < length(kernel_.memories) &&
               kernel_.memories[box.memory].is_dynamic && itemsize(kernel_.memories[box.memory].dtype) == 2,
           "a box goes from a tensor map to dynamic memory of 16-bit elements");
    check_mbarrier(2 + kernel_.tensor_maps[box.map].rank, 2 + kernel_.tensor_maps[box.map].rank);
  }

  void check_matrices() const {
    expect_count(2);
    check_element();
    const Type type = current().type;
    expect(kernel_.memories[current().immediate].space == Memory::Space::shared && type.dtype == uint32 &&
               (type.lanes == 2 || type.lanes == 4) && kernel_.code[current().operands[1]].op == Opcode::constant,
           "it loads two or four matrices from shared memory");
  }

  void check_mma() const {
    const mma::Instruction& row = *current().mma.instruction;
    const int n = row.n_with(length(current().accumulators()));
    expect(n > 0 && n <= row.shape.n && n % row.least_n == 0, "wrong number of accumulators");
    int position = 0;
    for (const mma::Fragment* fragment : {&row.a, &row.b}) {
      for (int number = 0; number < row.operand_count(*fragment); ++number)
        expect(operand(position++) == Type{row.operand_dtype(*fragment)}, "an operand has the wrong type");
    }
    for (const Id id : current().accumulators())
      expect(kernel_.type_of(id) == Type{widened(row.dtype)}, "an accumulator has the wrong type");
    // Only dynamic memory is aligned well enough.
    const uint64_t memory = current().immediate;
    expect(!row.is_async() || (memory < kernel_.memories.size() && kernel_.memories[memory].is_dynamic),
           "panels lie in dynamic memory");
  }

  void check_conversion() const {
    expect_count(1);
    const DType from = operand(0).dtype;
    const DType to = current().type.dtype;
    expect_result(operand(0).with(to));
    expect(from != bool_ && to != bool_, "bool is made by comparing and used by selecting");
    if (current().op == Opcode::convert) {
      expect(from != to, "a conversion changes the dtype");
      expect((!is_half(from) || to == float32) && (!is_half(to) || from == float32),
             "16-bit floats go through float32");
    } else {
      expect(itemsize(from) == itemsize(to), "a bitcast keeps the size");
    }
  }

  void check_types() const {
    const Instruction& instruction = current();
    const Type type = instruction.type;
    switch (instruction.op) {
      case Opcode::constant:
        expect_count(0);
        return expect(instruction.immediate <= (type.dtype == bool_ ? 1 : low_bits(bit_width(type.dtype))),
                      "the bits do not fit the dtype");
      case Opcode::argument:
        expect_count(0);
        return expect(type.lanes == 1 && instruction.immediate < static_cast<uint64_t>(kernel_.argument_count),
                      "an argument is one that the launch passes");
      case Opcode::group_id:
      case Opcode::thread_id:
      case Opcode::warp_id:
        expect_count(0);
        return expect(type.lanes == 1 && is_integer(type.dtype), "an id is an integer");
      case Opcode::add:
      case Opcode::sub:
      case Opcode::mul:
      case Opcode::div:
      case Opcode::min:
      case Opcode::max: return expect_arithmetic(2, is_number);
      case Opcode::rem:
      case Opcode::shl:
      case Opcode::shr: return expect_arithmetic(2, is_integer);
      case Opcode::fma: return expect_arithmetic(3, is_computed_float);
      case Opcode::mul_halves: return expect_arithmetic(2, [](DType dtype) { return dtype == uint64; });
      case Opcode::uniform: return expect_arithmetic(1, [](DType dtype) { return dtype == int32; });
      case Opcode::canonical: return expect_arithmetic(1, is_float);
      case Opcode::pair_f16:
      case Opcode::pair_bf16:
        expect_alike(2, [](DType dtype) { return dtype == float32; });
        return expect_result(operand(0).with(uint32));
      case Opcode::sqrt:
      case Opcode::neg:
      case Opcode::abs: return expect_arithmetic(1, is_computed_float);
      case Opcode::bit_and:
      case Opcode::bit_or:
      case Opcode::bit_xor: return expect_arithmetic(2, is_bitwise);
      case Opcode::eq:
      case Opcode::ne:
      case Opcode::lt:
      case Opcode::le: expect_alike(2, is_number); return expect_result(operand(0).with(bool_));
      case Opcode::select:
        expect_count(3);
        return expect(operand(0) == type.with(bool_) && operand(1) == type && operand(2) == type,
                      "operand types differ");
      case Opcode::convert:
      case Opcode::bitcast:
      case Opcode::number_bits: return check_conversion();
      case Opcode::splat: expect_count(1); return expect(operand(0) == Type{type.dtype}, "splat takes a scalar");
      case Opcode::pack:
        expect_alike(type.lanes, is_any);
        return expect(operand(0) == Type{type.dtype}, "pack takes scalars");
      case Opcode::extract:
        expect_count(1);
        expect_result({operand(0).dtype});
        return expect(instruction.immediate < static_cast<uint64_t>(operand(0).lanes), "no such lane");
      case Opcode::shuffle:
        expect_arithmetic(2, is_any);
        return expect(
            length(instruction.picks) == type.lanes &&
                std::ranges::all_of(instruction.picks, [&](int pick) { return pick >= 0 && pick < 2 * type.lanes; }),
            "no such lane");
      case Opcode::any:
        expect_count(1);
        return expect(operand(0).dtype == bool_ && type == Type{bool_}, "any takes bool");
      case Opcode::variable:
      case Opcode::read: return expect_arithmetic(1, is_any);
      case Opcode::write: return expect_alike(2, is_any);
      case Opcode::load: expect_count(3); return check_access(type);
      case Opcode::store: expect_count(4); return check_access(operand(value_operand));
      case Opcode::increase: return check_increase();
      case Opcode::prefetch: expect_count(1); return check_element();
      case Opcode::share: return check_share();
      case Opcode::copy_async: return check_copy();
      case Opcode::load_matrices: return check_matrices();
      case Opcode::arrive: return check_mbarrier(3, 4);
      case Opcode::await: return check_mbarrier(2, 2);
      case Opcode::copy_box: return check_box();
      case Opcode::mma: return check_mma();
      case Opcode::fence_mmas: return;
      case Opcode::wait_mmas:
        return expect(instruction.immediate == 0 || instruction.operands.empty(), "the accumulators are still in use");
      case Opcode::exchange:
        expect_arithmetic(1, is_number);
        return expect(type.lanes == 1 && instruction.immediate < static_cast<uint64_t>(kernel_.group_size),
                      "exchange takes a scalar from a thread of the group");
      case Opcode::if_:
      case Opcode::break_unless:
        expect_count(1);
        return expect(operand(0) == Type{bool_}, "a condition is a scalar bool");
      case Opcode::barrier:
      case Opcode::commit_copies:
      case Opcode::wait_copies:
      case Opcode::fence_stores:
      case Opcode::commit_mmas:
      case Opcode::else_:
      case Opcode::loop:
      case Opcode::exit:
      case Opcode::end: return expect_count(0);
    }
  }

  void track_regions() {
    const Opcode op = current().op;
    if (op == Opcode::break_unless) {
      expect(std::ranges::any_of(regions_, [&](Id start) { return kernel_.code[start].op == Opcode::loop; }),
             "there is no loop to leave");
    }
    if (op == Opcode::else_ || op == Opcode::end) {
      expect(!regions_.empty() && (op == Opcode::end || kernel_.code[regions_.back()].op == Opcode::if_),
             "nothing to close");
      std::fill(visible_.begin() + regions_.back(), visible_.begin() + id_, false);
      regions_.pop_back();
    }
    if (op == Opcode::if_ || op == Opcode::else_ || op == Opcode::loop) regions_.push_back(id_);
  }

  const Kernel& kernel_;
  Id id_ = 0;
  std::vector<bool> visible_;
  std::vector<Id> regions_;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace isobit::ir
