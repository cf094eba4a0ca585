#include "ir/interpreter/group.h"

namespace isobit::ir {

using interpreter::Group;
using interpreter::Turns;

Interpreter::Interpreter(Kernel kernel)
    : kernel_(std::move(kernel)),
      has_mailbox_(std::ranges::any_of(kernel_.memories, &Memory::is_mailbox)),
      register_starts_{0},
      closers_(kernel_.code.size(), none) {
  std::vector<Id> open;
  for (Id id = 0; id < length(kernel_.code); ++id) {
    const Opcode op = kernel_.code[id].op;
    register_starts_.push_back(register_starts_.back() +
                               static_cast<std::size_t>(kernel_.type_of(id).lanes) * kernel_.group_size);
    if (op == Opcode::else_ || op == Opcode::end) {
      closers_[open.back()] = id;
      open.pop_back();
    }
    if (op == Opcode::if_ || op == Opcode::else_ || op == Opcode::loop) open.push_back(id);
  }
}

void Interpreter::run(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments, int64_t first,
                      int64_t last) const {
  invariant(kernel_.cluster_size == 1, "kernel {}: the groups of a cluster must run together", kernel_.name);
  Turns turns;
  const auto run_groups = [&](Group&& state, int64_t from, int64_t to) {
    for (int64_t group = from; group < to; ++group) {
      state.start(group);
      state.run();
    }
  };
  if (kernel_.members == 0) return run_groups(Group(*this, buffers, arguments, turns), first, last);
  const int buffer_count = kernel_.buffer_count();
  const int words = kernel_.argument_count + 1;
  for (int member = kernel_.members - 1; member >= 0 && first < last; --member) {
    const std::span<const uint64_t> own = arguments.subspan(member * words, words);
    const auto start = static_cast<int64_t>(own.back());
    if (start >= last) continue;
    run_groups(Group(*this, buffers.subspan(member * buffer_count, buffer_count), own, turns),
               std::max(first, start) - start, last - start);
    last = start;
  }
}

void Interpreter::run_together(std::span<const std::span<std::byte>> buffers, std::span<const uint64_t> arguments,
                               int64_t groups) const {
  invariant(groups % kernel_.cluster_size == 0, "kernel {}: a cluster is cut short", kernel_.name);
  Turns turns;
  int64_t next = 0;
  // Each of these runs one cluster at a time, and they take the clusters in order.
  const auto take_clusters = [&] {
    std::deque<Group> cluster;
    std::vector<std::function<void()>> members;
    while (length(members) < kernel_.cluster_size)
      members.emplace_back(
          [group = &cluster.emplace_back(*this, buffers, arguments, turns, &cluster)] { group->run(); });
    while (next < groups) {
      for (Group& group : cluster) group.start(next++);
      turns.run_all(members);
    }
  };
  turns.run_all(std::vector<std::function<void()>>(has_mailbox_ ? 4 : 1, take_clusters));
}

}  // namespace isobit::ir
