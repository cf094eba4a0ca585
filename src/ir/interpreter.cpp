#include "ir/interpreter.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>
#include <utility>

#include "base/check.h"
#include "base/interrupts.h"

namespace isobit::ir {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The threads that are running the current region.
using Threads = std::vector<int>;

class Abandoned : public std::exception {};

/// Calls `f` with a value of the C++ type that, copied into a word, extends as `dtype` does.
void with_storage_type(DType dtype, auto f) {
  switch (is_signed(dtype) ? dtype : bits_dtype(dtype)) {
    case int8: return f(std::int8_t{});
    case int16: return f(std::int16_t{});
    case int32: return f(std::int32_t{});
    case uint8: return f(std::uint8_t{});
    case uint16: return f(std::uint16_t{});
    case uint32: return f(std::uint32_t{});
    default: return f(uint64_t{});
  }
}

}  // namespace

/// What groups that wait for each other share.
struct Interpreter::Crowd {
  /// A group has failed, and so others may wait in vain.
  std::atomic<bool> is_abandoned = false;
  std::mutex mutex;
  /// What each group has given to each `share`.
  std::map<std::pair<int64_t, Id>, std::vector<uint64_t>> given;

  void pause() const {
    if (is_abandoned) throw Abandoned();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }

  void give(int64_t group, Id id, std::span<const uint64_t> words) {
    const std::scoped_lock lock(mutex);
    given[{group, id}].assign(words.begin(), words.end());
  }

  uint64_t take(int64_t group, Id id, int64_t thread) {
    for (;; pause()) {
      const std::scoped_lock lock(mutex);
      if (const auto found = given.find({group, id}); found != given.end()) return found->second[thread];
    }
  }
};

class Interpreter::Group {
 public:
  Group(const Interpreter& interpreter, std::span<const std::span<std::byte>> buffers,
        std::span<const uint64_t> arguments, Crowd* crowd = nullptr)
      : interpreter_(interpreter),
        crowd_(crowd),
        kernel_(interpreter.kernel_),
        registers_(interpreter.registers_.back()),
        accessors_(kernel_.memories.size()),
        is_handed_over_(kernel_.code.size()) {
    invariant(length(arguments) >= kernel_.argument_count, "kernel {}: too few arguments", kernel_.name);
    std::size_t next_buffer = 0;
    for (const Memory& memory : kernel_.memories) {
      if (memory.space == Memory::Space::global) {
        invariant(next_buffer < buffers.size(), "kernel {}: too few buffers", kernel_.name);
        memories_.push_back(buffers[next_buffer++]);
        continue;
      }
      const std::size_t copies = memory.space == Memory::Space::local ? kernel_.group_size : 1;
      const std::size_t bytes = static_cast<std::size_t>(memory.size) * itemsize(memory.dtype);
      memories_.emplace_back(scratch_.emplace_back(copies * bytes).data(), bytes);
    }
    for (Id id = 0; id < length(kernel_.code); ++id) {
      const Instruction& instruction = kernel_.code[id];
      const DType dtype = instruction.type.dtype;
      if (instruction.op == Opcode::constant) std::ranges::fill(value(id), extend(instruction.immediate, dtype));
      if (instruction.op == Opcode::argument)
        std::ranges::fill(value(id), extend(arguments[instruction.immediate], dtype));
      if (instruction.op == Opcode::thread_id) std::iota(value(id).begin(), value(id).end(), 0);
    }
  }

  void run(int64_t group) {
    interrupts::check();
    group_ = group;
    for (int number = 0; number < length(memories_); ++number) {
      const Memory& memory = kernel_.memories[number];
      if (memory.space == Memory::Space::shared) accessors_[number].assign(memory.size, {});
    }
    copies_.assign(kernel_.group_size, {});
    panel_reads_.assign(1, {});
    Threads threads(kernel_.group_size);
    std::iota(threads.begin(), threads.end(), 0);
    run_region(0, length(kernel_.code), threads);
  }

 private:
  /// Who has touched an element of shared memory since the last barrier.
  struct Accessors {
    static constexpr int nobody = -1;
    static constexpr int several = -2;
    int writer = nobody;
    int reader = nobody;
    bool written = false;
    /// Its last writer ran `wait_copies` before the next barrier, and so an `mma` may read it.
    bool is_fenced = false;
  };

  /// The shared memory of an access that has not been waited for.
  struct Background {
    Id id;
    std::span<Accessors> elements;
    int64_t batch = 0;
  };

  struct Copies {
    std::vector<Background> pending;
    int64_t batches = 0;
    /// The thread has stored nothing to shared memory since its last `wait_copies`.
    bool is_fenced = true;
  };

  std::span<uint64_t> value(Id id) {
    const auto& starts = interpreter_.registers_;
    return std::span(registers_).subspan(starts[id], starts[id + 1] - starts[id]);
  }
  std::span<uint64_t> value(Id id, int thread) {
    const std::size_t lanes = kernel_.type_of(id).lanes;
    return value(id).subspan(thread * lanes, lanes);
  }
  int64_t scalar(Id id, int thread) { return static_cast<int64_t>(value(id)[thread]); }

  void expect(bool holds, Id id, std::string_view fault) const {
    if (!holds) fail<InternalError>("kernel {}, group {}: `{}` {}", kernel_.name, group_, print(kernel_, id), fault);
  }

  /// On return, `threads` holds those that have not left the enclosing loop.
  void run_region(Id first, Id last, Threads& threads) {
    for (Id id = first; id < last && !threads.empty(); ++id) {
      const Instruction& instruction = kernel_.code[id];
      if (instruction.op == Opcode::if_) {
        id = run_branch(id, threads);
      } else if (instruction.op == Opcode::loop) {
        const Id end = interpreter_.closers_[id];
        for (Threads inside = threads; !inside.empty(); interrupts::check()) run_region(id + 1, end, inside);
        id = end;
      } else if (instruction.op == Opcode::break_unless) {
        std::erase_if(threads, [&](int thread) { return scalar(instruction.operands[0], thread) == 0; });
      } else if (is_lanewise(instruction.op)) {
        run_lanewise(id, instruction);
      } else {
        run_other(id, instruction, threads);
      }
    }
  }

  Id run_branch(Id id, Threads& threads) {
    const auto fails = [&](int thread) { return scalar(kernel_.code[id].operands[0], thread) == 0; };
    Threads others;
    std::ranges::copy_if(threads, std::back_inserter(others), fails);
    std::erase_if(threads, fails);
    Id closer = interpreter_.closers_[id];
    run_region(id + 1, closer, threads);
    if (kernel_.code[closer].op == Opcode::else_) {
      run_region(closer + 1, interpreter_.closers_[closer], others);
      closer = interpreter_.closers_[closer];
    }
    threads.insert(threads.end(), others.begin(), others.end());
    return closer;
  }

  void run_lanewise(Id id, const Instruction& instruction) {
    const std::vector<Id>& operands = instruction.operands;
    const auto input = [&](std::size_t i) { return i < operands.size() ? value(operands[i]).data() : nullptr; };
    compute_lanes(instruction.op, kernel_.type_of(operands.back()).dtype, instruction.type.dtype, value(id), input(0),
                  input(1), input(2));
  }

  void run_other(Id id, const Instruction& instruction, const Threads& threads) {
    const Opcode op = instruction.op;
    if (op == Opcode::constant || op == Opcode::argument || op == Opcode::thread_id || op == Opcode::prefetch) return;
    const bool is_for_matrix_unit = op >= Opcode::mma && op <= Opcode::wait_mmas;
    if (op == Opcode::barrier || op == Opcode::exchange || is_for_matrix_unit) {
      expect(length(threads) == kernel_.group_size, id, "is reached by only some threads");
    }
    if (op == Opcode::barrier) {
      for (auto& memory : accessors_) {
        for (Accessors& element : memory) {
          if (element.writer >= 0) element.is_fenced = copies_[element.writer].is_fenced;
          element = {.written = element.written, .is_fenced = element.is_fenced};
        }
      }
      return;
    }
    if (op == Opcode::share) return share(id, instruction);
    if (is_for_matrix_unit) return op == Opcode::mma ? multiply(id) : order_mmas(instruction);
    if (op == Opcode::read || op == Opcode::write)
      expect(!is_handed_over_[instruction.operands[0]], id, "touches an accumulator that has not been waited for");
    for (const int thread : threads) run_for_thread(id, instruction, thread);
  }

  void share(Id id, const Instruction& instruction) {
    crowd_->give(group_, id, value(instruction.operands[0]));
    const int64_t size = scalar(instruction.operands[1], 0);
    std::vector<Accessors>& elements = accessors_[instruction.immediate];
    for (int slot = 0; slot < length(elements); ++slot) {
      expect(!std::exchange(elements[slot].written, true), id, "fills a memory that is in use");
      const int64_t turn = slot % size - group_ % size;
      const auto word = static_cast<std::uint32_t>(crowd_->take(group_ + turn, id, slot - turn));
      std::memcpy(&memories_[instruction.immediate][slot * sizeof word], &word, sizeof word);
    }
  }

  void run_for_thread(Id id, const Instruction& instruction, int thread) {
    const std::span<uint64_t> out = value(id, thread);
    const auto operand = [&](int position) { return value(instruction.operands[position], thread); };
    const int lanes = instruction.type.lanes;
    switch (instruction.op) {
      case Opcode::group_id: out[0] = group_; break;
      case Opcode::splat: std::ranges::fill(out, operand(0)[0]); break;
      case Opcode::pack:
        for (int lane = 0; lane < lanes; ++lane) out[lane] = operand(lane)[0];
        break;
      case Opcode::extract: out[0] = operand(0)[instruction.immediate]; break;
      case Opcode::shuffle: {
        const std::array sources{operand(0), operand(1)};
        std::ranges::transform(instruction.picks, out.begin(),
                               [&](int pick) { return pick < lanes ? sources[0][pick] : sources[1][pick - lanes]; });
        break;
      }
      case Opcode::any: out[0] = std::ranges::max(operand(0)); break;
      case Opcode::variable:
      case Opcode::read: std::ranges::copy(operand(0), out.begin()); break;
      case Opcode::write: std::ranges::copy(operand(1), operand(0).begin()); break;
      case Opcode::exchange: out[0] = value(instruction.operands[0])[thread ^ instruction.immediate]; break;
      case Opcode::load: access(id, thread, id); break;
      case Opcode::store: access(id, thread, instruction.operands[value_operand]); break;
      case Opcode::increase: increase(id, thread); break;
      case Opcode::copy_async: copy(id, thread); break;
      case Opcode::commit_copies: ++copies_[thread].batches; break;
      case Opcode::wait_copies:
        wait_copies(copies_[thread], static_cast<int64_t>(instruction.immediate), thread);
        break;
      default: expect(false, id, "is out of place");
    }
  }

  /// The bytes move at once, but count as unwritten until they are waited for.
  void copy(Id id, int thread) {
    const Instruction& instruction = kernel_.code[id];
    const auto operand = [&](int position) { return scalar(instruction.operands[position], thread); };
    const int size = itemsize(kernel_.memories[instruction.immediate].dtype);
    const auto piece_of = [&](std::span<std::byte> memory, int64_t index) {
      expect(index >= 0 && index * size % 16 == 0 && index * size + 16 <= std::ssize(memory), id,
             "is out of bounds, or not aligned");
      return memory.subspan(index * size, 16);
    };
    const std::span<std::byte> to = piece_of(memories_[instruction.immediate], operand(0));
    std::ranges::fill(to, std::byte{});
    if (operand(2) != 0) std::ranges::copy(piece_of(memories_[operand(3)], operand(1)), to.begin());
    const auto elements = std::span(accessors_[instruction.immediate]).subspan(operand(0), 16 / size);
    for (Accessors& element : elements) {
      track(id, thread, element);
      element.written = false;
    }
    copies_[thread].pending.push_back({id, elements, copies_[thread].batches});
  }

  void wait_copies(Copies& copies, int64_t left, int thread) const {
    std::erase_if(copies.pending, [&](const Background& copy) {
      if (copy.batch >= copies.batches - left) return false;
      for (Accessors& element : copy.elements) track(copy.id, thread, element);
      return true;
    });
    copies.is_fenced = true;
  }

  /// A (for `which` = 0) or B of the team that starts at thread `first`, as `lines` rows along k.
  std::vector<double> mma_operand(Id id, int which, int first, int lines) {
    const Instruction& instruction = kernel_.code[id];
    const mma::Instruction& row = *instruction.mma.instruction;
    const mma::Fragment& fragment = which == 0 ? row.a : row.b;
    const auto registers = std::span(instruction.operands).subspan(which * row.a.register_count());
    const int depth = row.shape.k;
    std::vector<double> matrix(lines * depth);
    for (int i = 0; i < length(matrix); ++i) {
      if (fragment.is_shared) {
        const int place =
            mma::Panel::place(i / depth, instruction.mma.first_k + i % depth, instruction.mma.is_across[which]);
        matrix[i] = decode_float(read_panel(id, scalar(registers[0], first), place), row.dtype);
      } else {
        const mma::Index at = fragment.at(i % row.threads, i / row.threads);
        matrix[(at.m + at.n) * depth + at.k] =
            decode_float(value(registers[i / row.threads])[first + i % row.threads], row.dtype);
      }
    }
    return matrix;
  }

  std::uint16_t read_panel(Id id, int64_t start, int place) {
    const uint64_t memory = kernel_.code[id].immediate;
    const int size = itemsize(kernel_.memories[memory].dtype);
    const int64_t byte = start * size + 2 * place;
    expect(start >= 0 && start * size % Memory::dynamic_alignment == 0 && byte < std::ssize(memories_[memory]), id,
           "is out of bounds, or not aligned");
    track_together(panel_reads_.back().emplace_back(Background{id, {&accessors_[memory][byte / size], 1}}));
    return *reinterpret_cast<const std::uint16_t*>(&memories_[memory][byte]);
  }

  void multiply(Id id) {
    const mma::Instruction& row = *kernel_.code[id].mma.instruction;
    const std::span<const Id> accumulators = kernel_.code[id].accumulators();
    const DType dtype = widened(row.dtype);
    for (int first = 0; first < kernel_.group_size; first += row.threads) {
      const std::vector<double> a = mma_operand(id, 0, first, row.shape.m);
      const std::vector<double> b = mma_operand(id, 1, first, row.n_with(length(accumulators)));
      for (int i = 0; i < row.threads * length(accumulators); ++i) {
        const Id accumulator = accumulators[i / row.threads];
        expect(is_handed_over_[accumulator] == row.is_async(), id, "has no fence before it");
        const mma::Index at = row.c.at(i % row.threads, i / row.threads);
        uint64_t& bits = value(accumulator)[first + i % row.threads];
        bits = encode_float(row.multiply_add(&a[at.m * row.shape.k], &b[at.n * row.shape.k], decode_float(bits, dtype)),
                            dtype);
      }
    }
  }

  /// A wait reads the panels again, as the hardware may at any time until then.
  void order_mmas(const Instruction& instruction) {
    for (const Id accumulator : instruction.operands)
      is_handed_over_[accumulator] = instruction.op == Opcode::fence_mmas;
    if (instruction.op == Opcode::commit_mmas) panel_reads_.emplace_back();
    if (instruction.op != Opcode::wait_mmas) return;
    invariant(panel_reads_.back().empty(), "kernel {}: waits for an mma that it has not committed", kernel_.name);
    for (; panel_reads_.size() > instruction.immediate + 1; panel_reads_.pop_front()) {
      for (const Background& read : panel_reads_.front()) track_together(read);
    }
  }

  void track_together(const Background& read) const {
    Accessors& element = read.elements[0];
    expect(element.written && element.writer == Accessors::nobody, read.id, "races with a copy or a store");
    expect(element.is_fenced, read.id, "reads a store that no wait_copies has followed");
    element.reader = Accessors::several;
  }

  void increase(Id id, int thread) {
    const Instruction& instruction = kernel_.code[id];
    std::vector<Accessors>& elements = accessors_[instruction.immediate];
    const int64_t index = scalar(instruction.operands[0], thread);
    expect(index >= 0 && index < length(elements), id, "is out of bounds");
    Accessors& element = elements[index];
    expect(element.written, id, "reads shared memory that nothing wrote");
    expect(element.reader == Accessors::nobody &&
               (element.writer == Accessors::nobody || element.writer == Accessors::several),
           id, "races with a load or a store");
    element.writer = Accessors::several;
    reinterpret_cast<std::uint32_t*>(memories_[instruction.immediate].data())[index] +=
        scalar(instruction.operands[1], thread);
  }

  int open_lanes(Id guard, int thread, int lanes) {
    if (guard == none) return lanes;
    const int64_t limit = scalar(guard, thread);
    return static_cast<int>(
        std::clamp<int64_t>(kernel_.type_of(guard).dtype == bool_ ? limit * lanes : limit, 0, lanes));
  }

  void access(Id id, int thread, Id moved) {
    const Instruction& instruction = kernel_.code[id];
    const Id guard = instruction.operands[guard_operand];
    const std::span<uint64_t> lanes = value(moved, thread);
    const std::span<uint64_t> indices = value(instruction.operands[index_operand], thread);
    if (instruction.op == Opcode::load) std::ranges::fill(lanes, 0);
    if (indices.size() == 1) {
      const int count = open_lanes(guard, thread, length(lanes));
      if (count > 0) move(id, thread, kernel_.type_of(moved), static_cast<int64_t>(indices[0]), lanes.first(count));
      return;
    }
    for (int lane = 0; lane < length(lanes); ++lane) {
      if (guard != none && value(guard, thread)[lane] == 0) continue;
      move(id, thread, kernel_.type_of(moved), static_cast<int64_t>(indices[lane]), lanes.subspan(lane, 1));
    }
  }

  void move(Id id, int thread, Type type, int64_t index, std::span<uint64_t> lanes) {
    const Instruction& instruction = kernel_.code[id];
    const bool is_store = instruction.op == Opcode::store;
    const int count = length(lanes);
    const Memory& memory = kernel_.memories[instruction.immediate];
    const std::span<std::byte> bytes = memories_[instruction.immediate];
    const Id stride = instruction.operands[stride_operand];
    const int64_t size = itemsize(type.dtype);
    const int64_t step = stride == none ? size : scalar(stride, thread) * size;
    const int64_t first = index * itemsize(memory.dtype);
    const int64_t last = first + (count - 1) * step;
    expect(std::min(first, last) >= 0 && std::max(first, last) + size <= std::ssize(bytes), id, "is out of bounds");
    expect(!instruction.hints.aligned || first % type.bytes() == 0, id, "is not aligned");

    std::byte* base = bytes.data() + first + (memory.space == Memory::Space::local ? thread * bytes.size() : 0);
    if (memory.is_mailbox) return move_atomically(*reinterpret_cast<uint64_t*>(base), lanes[0], is_store);
    with_storage_type(type.dtype, [&](auto element) {
      for (int lane = 0; lane < count; ++lane) {
        if (is_store) {
          std::memcpy(base + lane * step, &lanes[lane], sizeof element);
        } else {
          std::memcpy(&element, base + lane * step, sizeof element);
          lanes[lane] = static_cast<uint64_t>(+element);
        }
      }
    });
    if (memory.space != Memory::Space::shared) return;
    if (is_store) copies_[thread].is_fenced = false;
    for (int lane = 0; lane < count; ++lane) {
      track(id, thread, accessors_[instruction.immediate][(first + lane * step) / itemsize(memory.dtype)]);
    }
  }

  void move_atomically(uint64_t& word, uint64_t& held, bool is_store) const {
    // libc++ has std::atomic_ref only from version 19 on.
    if (is_store) return __atomic_store_n(&word, held, __ATOMIC_SEQ_CST);
    held = __atomic_load_n(&word, __ATOMIC_SEQ_CST);
    if (held != 0) return;
    invariant(crowd_ != nullptr, "kernel {}: group {} waits for one that has not run", kernel_.name, group_);
    crowd_->pause();
  }

  void track(Id id, int thread, Accessors& element) const {
    const auto is_alone = [&](int other) { return other == Accessors::nobody || other == thread; };
    expect(is_alone(element.writer), id, "races with another thread's store");
    if (kernel_.code[id].op != Opcode::load) {
      expect(is_alone(element.reader), id, "races with another thread's load");
      element.writer = thread;
      element.written = true;
    } else {
      expect(element.written, id, "reads shared memory that nothing wrote");
      element.reader = is_alone(element.reader) ? thread : Accessors::several;
    }
  }

  const Interpreter& interpreter_;
  Crowd* crowd_;
  const Kernel& kernel_;
  int64_t group_ = 0;
  std::vector<uint64_t> registers_;
  std::vector<std::vector<std::byte>> scratch_;
  /// A local memory's span is that of thread 0; the other threads' copies follow it.
  std::vector<std::span<std::byte>> memories_;
  std::vector<std::vector<Accessors>> accessors_;
  std::vector<Copies> copies_;
  /// What each batch of mmas reads. The last batch is not committed yet.
  std::deque<std::vector<Background>> panel_reads_;
  /// For each variable, whether the matrix unit has it.
  std::vector<bool> is_handed_over_;
};

Interpreter::Interpreter(Kernel kernel)
    : kernel_(std::move(kernel)),
      waits_(kernel_.cluster_size() > 1 || std::ranges::any_of(kernel_.memories, &Memory::is_mailbox)),
      registers_{0},
      closers_(kernel_.code.size(), none) {
  std::vector<Id> open;
  for (Id id = 0; id < length(kernel_.code); ++id) {
    const Opcode op = kernel_.code[id].op;
    registers_.push_back(registers_.back() + static_cast<std::size_t>(kernel_.type_of(id).lanes) * kernel_.group_size);
    if (op == Opcode::else_ || op == Opcode::end) {
      closers_[open.back()] = id;
      open.pop_back();
    }
    if (op == Opcode::if_ || op == Opcode::else_ || op == Opcode::loop) open.push_back(id);
  }
}

void Interpreter::run(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments, int64_t first,
                      int64_t last) const {
  Group state(*this, buffers, arguments);
  for (int64_t group = first; group < last; ++group) state.run(group);
}

void Interpreter::run_together(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments,
                               int64_t groups) const {
  // Each runs one group at a time, and they take the groups in order.
  const int64_t threads = std::min<int64_t>(std::max(kernel_.cluster_size(), 4), groups);
  std::atomic<int64_t> next = 0;
  Crowd crowd;
  const auto work = [&, unmasked = interrupts::unmasked()] {
    const interrupts::Mask as_the_caller(unmasked);
    try {
      Group state(*this, buffers, arguments, &crowd);
      for (int64_t group = next++; group < groups && !crowd.is_abandoned; group = next++) state.run(group);
    } catch (const Abandoned&) {
      return;
    } catch (...) {
      crowd.is_abandoned = true;
      throw;
    }
  };
  std::vector<std::future<void>> workers(threads);
  try {
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  } catch (...) {
    crowd.is_abandoned = true;
    throw;
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace isobit::ir
