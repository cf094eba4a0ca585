#include "ir/interpreter/group.h"

#include <numeric>

#include "base/interrupts.h"

namespace isobit::ir::interpreter {
namespace {

/// The ops that work on warps are NVIDIA's.
constexpr int warp_size = 32;

}  // namespace

Group::Group(const Interpreter& interpreter, std::span<const std::span<std::byte>> buffers,
             std::span<const uint64_t> arguments, Turns& turns, std::deque<Group>* cluster)
    : interpreter_(interpreter),
      kernel_(interpreter.kernel()),
      starts_(interpreter.register_starts()),
      arguments_(arguments),
      turns_(turns),
      cluster_(cluster),
      registers_(starts_.back()),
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
    for (int thread = 0; instruction.op == Opcode::warp_id && thread < kernel_.group_size; ++thread)
      value(id)[thread] = thread / warp_size;
  }
}

void Group::start(int64_t group) {
  interrupts::check();
  group_ = group;
  is_running_ = true;
  exited_.clear();
  for (int number = 0; number < length(memories_); ++number) {
    const Memory& memory = kernel_.memories[number];
    if (memory.space == Memory::Space::shared) accessors_[number].assign(memory.size, {});
  }
  copies_.assign(kernel_.group_size, {});
  mbarriers_.clear();
  panel_reads_.assign(1, {});
}

void Group::run() {
  Threads threads(kernel_.group_size);
  std::iota(threads.begin(), threads.end(), 0);
  run_region(0, length(kernel_.code), threads);
  is_running_ = false;
}

void Group::run_region(Id first, Id last, Threads& threads) {
  for (Id id = first; id < last && !threads.empty(); ++id) {
    const Instruction& instruction = kernel_.code[id];
    if (instruction.op == Opcode::if_) {
      id = run_branch(id, threads);
    } else if (instruction.op == Opcode::loop) {
      const Id end = interpreter_.closer(id);
      for (Threads inside = threads; !inside.empty(); interrupts::check()) run_region(id + 1, end, inside);
      for (const int thread : exited_) std::erase(threads, thread);
      id = end;
    } else if (instruction.op == Opcode::exit) {
      exited_.insert(exited_.end(), threads.begin(), threads.end());
      threads.clear();
    } else if (instruction.op == Opcode::break_unless) {
      std::erase_if(threads, [&](int thread) { return scalar(instruction.operands[0], thread) == 0; });
    } else if (is_lanewise(instruction.op)) {
      run_lanewise(id, instruction);
    } else {
      run_other(id, instruction, threads);
    }
  }
}

Id Group::run_branch(Id id, Threads& threads) {
  const auto fails = [&](int thread) { return scalar(kernel_.code[id].operands[0], thread) == 0; };
  Threads others;
  std::ranges::copy_if(threads, std::back_inserter(others), fails);
  std::erase_if(threads, fails);
  const Id middle = interpreter_.closer(id);
  const Id end = kernel_.code[middle].op == Opcode::else_ ? interpreter_.closer(middle) : middle;
  const auto then = [&] { run_region(id + 1, middle, threads); };
  const auto otherwise = [&] { run_region(middle + 1, end, others); };
  if (kernel_.code[id].immediate == role_branch) {
    teams(id, threads, warp_size);
    turns_.run_all({then, otherwise});
  } else {
    then();
    otherwise();
  }
  threads.insert(threads.end(), others.begin(), others.end());
  return end;
}

void Group::run_lanewise(Id id, const Instruction& instruction) {
  const std::vector<Id>& operands = instruction.operands;
  const auto input = [&](std::size_t i) { return i < operands.size() ? value(operands[i]).data() : nullptr; };
  compute_lanes(instruction.op, kernel_.type_of(operands.back()).dtype, instruction.type.dtype, value(id), input(0),
                input(1), input(2));
}

Threads Group::teams(Id id, const Threads& threads, int size) const {
  Threads firsts;
  std::vector<int> present(ceil_div(kernel_.group_size, size));
  for (const int thread : threads) {
    if (++present[thread / size] == size) firsts.push_back(thread / size * size);
  }
  expect(length(firsts) * size == length(threads), id, "is reached by only some threads");
  return firsts;
}

void Group::run_other(Id id, const Instruction& instruction, const Threads& threads) {
  switch (instruction.op) {
    case Opcode::constant:
    case Opcode::argument:
    case Opcode::thread_id:
    case Opcode::warp_id:
    case Opcode::prefetch: return;
    case Opcode::barrier: teams(id, threads, kernel_.group_size); return publish(threads);
    case Opcode::exchange: teams(id, threads, kernel_.group_size); break;
    case Opcode::share: return share(id, instruction);
    case Opcode::arrive: return arrive(id, threads);
    case Opcode::await: return await(id, threads);
    case Opcode::load_matrices:
      for (const int first : teams(id, threads, warp_size)) load_matrices(id, first);
      return;
    case Opcode::mma:
      for (const int first : teams(id, threads, instruction.mma.instruction->threads)) multiply(id, first);
      return;
    case Opcode::fence_mmas:
    case Opcode::commit_mmas:
    case Opcode::wait_mmas: teams(id, threads, warp_size); return order_mmas(instruction);
    case Opcode::read:
    case Opcode::write:
      expect(!is_handed_over_[instruction.operands[0]], id, "touches an accumulator that has not been waited for");
      break;
    default: break;
  }
  for (const int thread : threads) run_for_thread(id, instruction, thread);
}

void Group::run_for_thread(Id id, const Instruction& instruction, int thread) {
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
    case Opcode::copy_box: copy_box(id, thread); break;
    case Opcode::fence_stores: copies_[thread].is_fenced = true; break;
    case Opcode::commit_copies: ++copies_[thread].batches; break;
    case Opcode::wait_copies: wait_copies(copies_[thread], static_cast<int64_t>(instruction.immediate), thread); break;
    default: expect(false, id, "is out of place");
  }
}

}  // namespace isobit::ir::interpreter
