#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "mma/instructions.h"
#include "mma/tensor_map.h"

// A kernel is a list of instructions in SSA form, with structured control flow and mutable variables. It runs once for
// each thread of each group. A CPU kernel has one thread a group and wide vectors; a GPU kernel has many threads.
namespace isobit::ir {

struct Type {
  DType dtype = bool_;
  /// 1 for a scalar, a power of two for a vector, and 0 for an instruction that gives no value.
  int lanes = 1;

  Type with(DType other) const { return {other, lanes}; }
  int bytes() const { return lanes * itemsize(dtype); }
  bool operator==(const Type&) const = default;
};
inline constexpr Type no_value{bool_, 0};

/// Integers wrap. Float arithmetic is IEEE 754, nearest-even, in float32 or float64, and gives the canonical NaN.
/// 16-bit floats are only moved and converted. Operands share one type unless a comment says otherwise.
enum class Opcode : std::uint8_t {
  constant,   // the bits in `immediate`, in every lane
  argument,   // the low bits of the launch's argument number `immediate`
  group_id,   //
  thread_id,  // within the group
  warp_id,    // thread_id / 32, in a form that a compiler knows to be the same throughout a warp

  add,
  sub,
  mul,
  div,  // integers truncate; the divisor is not 0 and the quotient fits
  rem,  // of integers, under the same conditions
  fma,
  sqrt,
  canonical,  // the same float, of 16 bits too, but the canonical NaN for any NaN
  min,        // NaN wins, and -0 < +0
  max,
  neg,  // of floats; it changes only the sign bit
  abs,
  mul_halves,  // uint64: the whole product of the operands' low 32 bits
  uniform,     // the same int32, with a promise that every thread of the warp is here and has that value

  bit_and,  // integers and bool
  bit_or,
  bit_xor,
  shl,  // by less than the width
  shr,  // fills with the sign if signed

  eq,
  ne,
  lt,
  le,
  select,  // (bool, if true, if false); keeps bits

  // Rounds to nearest-even, or truncates a float to an integer, which may be any if it does not fit. 16-bit floats go
  // only to and from float32.
  convert,
  // These convert two float32 to the low and high halves of a uint32. If `immediate` is 1, a NaN may give any NaN.
  pair_f16,
  pair_bf16,
  bitcast,      //
  number_bits,  // a bitcast from float that may give the bits of any NaN for a NaN, and so needs no canonical one

  splat,    // a scalar in every lane
  pack,     // one scalar per lane
  extract,  // lane number `immediate`
  shuffle,  // lanes of two vectors laid end to end, chosen by `picks`
  any,      // whether any lane of a bool is true

  variable,  // (initial value); only `read` and `write` may name it
  read,      // (variable)
  write,     // (variable, value)

  // Lane j is element index + j·stride of memory number `immediate`; no stride means 1. The guard is none, a bool for
  // the whole access, or a count of leading lanes. Lanes that it shuts out touch no memory, and load as zero.
  // An index that is a vector gives each lane's element, with no stride, and a guard that is none or a bool for each
  // lane. Where lanes store to one element, the last wins.
  load,      // (index, stride, guard); a type other than the memory's reads its bytes
  store,     // (index, stride, guard, value)
  increase,  // (index, value) adds to a uint32 of shared memory, atomically: threads may do so to one element at once
  prefetch,  // (index) a hint that this element will be loaded soon; it may lie outside the memory

  // Every thread of the group must reach these together. Within a role, every thread of a warp must.
  // (index, a constant bool) Each warp loads 8 × 8 matrices of 16-bit elements from shared memory `immediate`, one for
  // each uint32 lane. Thread 8j + r gives the start of matrix j's row r, and thread 4r + c gets elements 2c and 2c + 1
  // of row r. If the bool is true, each matrix is transposed first.
  load_matrices,
  exchange,  // the scalar of thread `thread_id ^ immediate`, which is in the same warp
  barrier,   // orders the group's accesses to memory
  // Exchanges uint32s within a cluster of n groups. Thread k·n + i of group j stores to element k·n + j of group i's
  // shared memory `immediate`, if that exists. It then waits until its own group's memory is full. Nothing else may
  // store to that memory, and the op may not be in a loop.
  share,  // (value)

  // These start work that goes on in the background. Until it has been waited for, nothing may touch what it writes,
  // nor write what it reads.
  // (to, from, bool, the constant number of a global memory) 16 aligned bytes into shared memory `immediate`, or zeros
  // if the bool is false.
  copy_async,
  commit_copies,  // makes the thread's new copies a batch
  wait_copies,    // all but the last `immediate` batches
  fence_stores,   // lets an `mma` read what the thread has stored or copied to shared memory, after a barrier
  // These three are for mbarrier `index` of memory `immediate`; see Memory::arrivals.
  // (index, bool, bytes, group) If the bool is true, the thread arrives, in that group of its cluster. Without a group
  // it arrives in its own, and the phase also waits for that many bytes of boxes.
  arrive,
  await,  // (index, parity) waits for the end of the latest phase that has this parity; phase -1 has ended
  // (index, to, coordinates...) Copies a box into a panel, with zeros where it lies outside the array. The mbarrier
  // counts its bytes. See BoxAttributes.
  copy_box,
  // (A..., B..., accumulators...) Each team of the group runs a matrix instruction, on a thread's registers of each
  // fragment. Panels are in memory `immediate`. The accumulators are variables. They may get any NaN, and in a matrix
  // unit's order either zero. Only an instruction that `is_async` runs in the background, and needs the next three ops.
  mma,
  fence_mmas,   // (accumulators...) hands them to the matrix unit
  commit_mmas,  // makes the new mmas a batch
  wait_mmas,    // (accumulators...) all but the last `immediate` batches; with none left, it hands those back

  if_,  // (bool); `immediate` is a Branch
  else_,
  loop,
  break_unless,  // (bool)
  exit,          // ends the thread
  end,
};

enum Branch : std::uint8_t {
  plain_branch,
  /// A hint that the condition is rarely true.
  rare_branch,
  /// Whole warps take each side, and the two sides run at the same time. Each is a role, and may wait for the other.
  role_branch,
};

/// An instruction's place in its kernel, which also names its value.
using Id = int;
inline constexpr Id none = -1;

/// Promises about a load or a store. They never change what it does.
struct Hints {
  /// The address is a multiple of the whole access's size.
  bool aligned = false;
  /// The store is part of one pass over more data than the caches hold.
  bool streaming = false;
};

struct MmaAttributes {
  const mma::Instruction* instruction = nullptr;
  /// For operands in panels: the first k that it takes, and whether the lines of A and of B run across k.
  int first_k = 0;
  std::array<bool, 2> is_across{};
  /// Only this many rows of A's panel need hold anything. The accumulators of the other rows get any values.
  int rows = mma::Panel::side;
  /// A promise that the accumulators are zeros, so that they need not be set.
  bool starts_from_zero = false;
};

struct BoxAttributes {
  /// The number of the kernel's tensor map, and that of the shared memory that the box goes to.
  int map = 0;
  int memory = 0;
  /// Every group of the cluster gets the box, at the same place and on the same mbarrier.
  bool is_multicast = false;
};

struct Instruction {
  Opcode op;
  Type type = no_value;
  std::vector<Id> operands{};
  uint64_t immediate = 0;
  Hints hints{};
  std::vector<int> picks{};
  MmaAttributes mma{};
  BoxAttributes box{};

  /// The last operands of an `mma`, or all those of its fence or its wait.
  std::span<const Id> accumulators() const {
    const mma::Instruction* row = mma.instruction;
    return std::span(operands).subspan(op == Opcode::mma ? row->operand_count(row->a) + row->operand_count(row->b) : 0);
  }
};

/// Where a load's or a store's operands stand.
enum AccessOperand : std::uint8_t { index_operand, stride_operand, guard_operand, value_operand };

struct Memory {
  enum class Space : std::uint8_t {
    global,  // a buffer given at launch
    shared,  // one per group
    local,   // one per thread
  };
  Space space;
  /// Never bool: booleans are stored as uint8.
  DType dtype;
  /// The number of elements. A global memory has none here.
  int size = 0;
  /// A global memory of uint64 that other groups store to while this one runs. Each access is atomic and sees the
  /// latest store sooner or later, but orders no other.
  bool is_mailbox = false;
  /// The launch provides it, so it may be larger than `plain_shared_bytes` of a GPU's shared memory, or than a CPU's
  /// stack allows. It starts at a multiple of `dynamic_alignment` bytes.
  bool is_dynamic = false;
  /// If not 0, each uint64 of this shared memory is an mbarrier. That goes through phases, each of which ends when this
  /// many threads have arrived and their bytes have landed. Whoever awaits the end sees what those threads did before.
  int arrivals = 0;

  static constexpr int dynamic_alignment = 1024;
  int dynamic_bytes() const {
    return is_dynamic ? static_cast<int>(round_up(int64_t{size} * itemsize(dtype), dynamic_alignment)) : 0;
  }
};

struct Kernel {
  /// It is a valid identifier in C.
  std::string name;
  int group_size = 1;
  /// How many 64-bit arguments a launch passes.
  int argument_count = 0;
  /// Global ones take the launch's buffers in order.
  std::vector<Memory> memories{};
  std::vector<Instruction> code{};
  /// If not 0, a hint to leave registers for this many groups on a multiprocessor. Left alone, a compiler leaves them
  /// for more, by putting each load off until it is used.
  int resident_groups = 0;
  /// This many consecutive groups run at once, and can reach each other's shared memory.
  int cluster_size = 1;
  std::vector<mma::TensorMap> tensor_maps{};
  /// A hint that its groups may start and set up while the launch before it ends. They wait before their first op.
  bool starts_early = false;
  /// If not 0, one launch does the work of this many, which are its *members*. It takes the buffers of each member in
  /// turn. Each member's arguments are followed by the number of its first group, and those numbers never go down.
  int members = 0;

  int buffer_count() const {
    return static_cast<int>(std::ranges::count(memories, Memory::Space::global, &Memory::space));
  }
  int dynamic_bytes() const {
    int bytes = 0;
    for (const Memory& memory : memories) bytes += memory.dynamic_bytes();
    return bytes;
  }
  /// The static memory comes first, and the dynamic memory follows at its own alignment.
  int64_t shared_bytes() const {
    int64_t bytes = 0;
    for (const Memory& memory : memories) {
      if (memory.space == Memory::Space::shared && !memory.is_dynamic)
        bytes += round_up(memory.size * itemsize(memory.dtype), 64);
    }
    return round_up(bytes, Memory::dynamic_alignment) + dynamic_bytes();
  }
  Type type_of(Id id) const { return code[id].type; }
};

std::string_view name(Opcode op);
/// "f32", "u8x16".
std::string name(Type type);

/// Whether the instruction does more than give a value.
constexpr bool has_effect(Opcode op) {
  return op == Opcode::write || (op >= Opcode::store && op <= Opcode::prefetch) || op >= Opcode::barrier;
}
/// Whether each lane of the result depends on that lane of the operands alone.
constexpr bool is_lanewise(Opcode op) { return op >= Opcode::add && op <= Opcode::number_bits; }

/// Whether it is a float constant other than zero and NaN. Against that, one comparison settles `min` and `max`.
inline bool is_bound(const Instruction& instruction) {
  const DType dtype = instruction.type.dtype;
  if (instruction.op != Opcode::constant || !is_float(dtype)) return false;
  const uint64_t magnitude = instruction.immediate & (sign_bit(dtype) - 1);
  return magnitude != 0 && magnitude <= infinity_bits(dtype);
}

/// Throws InternalError, naming the rule and the instruction, unless the kernel is well formed.
void verify(const Kernel& kernel);

std::string print(const Kernel& kernel);
std::string print(const Kernel& kernel, Id id);

}  // namespace isobit::ir
