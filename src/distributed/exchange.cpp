#include "distributed/exchange.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "base/interrupts.h"
#include "isobit/creation.h"
#include "isobit/elementwise.h"
#include "ops/arguments.h"

// A sum makes two trips up and down a binomial tree of ranks. The first agrees on the call and places each shard, and
// the second adds. A rank that fails still passes every message on, with the failure in it, so that no rank hangs.
namespace isobit::distributed {
namespace {

struct Message {
  int64_t start = 0;
  int64_t length = 0;
  std::string body{};
};

void in_pieces(auto bytes, const auto& move) {
  constexpr std::size_t longest = std::size_t{1} << 30;
  for (std::size_t at = 0; at < bytes.size(); at += longest)
    move(bytes.subspan(at, std::min(longest, bytes.size() - at)));
}

/// A node of the sum's tree: an aligned block of leaves whose size is a power of two.
struct TreeNode {
  int64_t start;
  int64_t size;
};

/// The fewest blocks that make up the leaves [start, stop): at most two of each size.
std::vector<TreeNode> blocks_of(int64_t start, int64_t stop) {
  std::vector<TreeNode> blocks;
  while (start < stop) {
    int64_t size = floor_pow2(stop - start);
    if (start > 0) size = std::min(size, start & -start);
    blocks.push_back({start, size});
    start += size;
  }
  return blocks;
}

/// The sums of consecutive blocks, with each pair of siblings replaced by its parent.
class PartialSums {
 public:
  void push(TreeNode block, Array sum) {
    while (!blocks_.empty() && blocks_.back().size == block.size && blocks_.back().start % (2 * block.size) == 0) {
      block = {blocks_.back().start, 2 * block.size};
      sum = sums_.back() + sum;
      blocks_.pop_back();
      sums_.pop_back();
    }
    blocks_.push_back(block);
    sums_.push_back(std::move(sum));
  }

  const std::vector<Array>& sums() const { return sums_; }

  /// A last node with no sibling moves up unchanged, so the blocks of a whole sum fold from the right.
  Array total() const {
    Array sum = sums_.back();
    for (int i = length(sums_) - 2; i >= 0; --i) sum = sums_[i] + sum;
    return sum;
  }

 private:
  std::vector<TreeNode> blocks_;
  std::vector<Array> sums_;
};

class Exchange {
 public:
  Exchange(std::string_view op, detail::Link& link) : op_(op), link_(link), rank_(link.rank()) {
    // A child's subtree holds the ranks from its own up to the next child's.
    for (int64_t step = 1; (rank_ & step) == 0 && rank_ + step < link.size(); step *= 2)
      children_.push_back({.rank = static_cast<int>(rank_ + step)});
  }

  Array run(const std::function<Shard()>& describe) {
    attempt([&] {
      require<TypeError>(!runtime::is_tracing(),
                         "{}: a replay could not repeat it; call it outside the compiled function", op_);
      shard_ = describe();
      nothing_ = shard_.sum(0, 0);
    });
    agree();
    return add();
  }

 private:
  struct Child {
    int rank;
    int64_t start = 0;
    int64_t length = 0;
  };

  void agree() {
    int64_t below = shard_.length;
    for (Child& child : children_) {
      const Message told = receive(child.rank);
      child.length = told.length;
      attempt([&] {
        if (told.body != shard_.call) {
          failure_ =
              fmt::format("the ranks disagree: rank {} has {}, and rank {} has {}; only a size marked * may differ",
                          rank_, shard_.call, child.rank, told.body);
        } else if (child.length > max_elements - below) {
          failure_ = "the shards together are past the limit of 2^56 elements";
        } else {
          below += child.length;
        }
      });
    }
    const Message place = ask_parent({.length = below, .body = shard_.call});
    start_ = place.start;
    total_length_ = place.length;
    int64_t next = start_ + shard_.length;
    for (Child& child : children_) {
      child.start = std::exchange(next, next + child.length);
      send(child.rank, {.start = child.start, .length = total_length_});
    }
    throw_any_failure();
  }

  Array add() {
    PartialSums partials;
    attempt([&] { add_own(partials); });
    for (const Child& child : children_) {
      const Message told = receive(child.rank);
      attempt([&] {
        const std::vector<TreeNode> blocks = blocks_in(child.start, child.length);
        for (int i = 0; i < length(blocks); ++i) partials.push(blocks[i], unpacked(told.body, i));
      });
    }
    Message own;
    attempt([&] {
      if (partials.sums().empty()) return;
      own.body = ops::bytes_of(rank_ == 0 ? partials.total() : stack(partials.sums()));
    });
    const Message total = ask_parent(std::move(own));
    for (const Child& child : children_) send(child.rank, total);
    throw_any_failure();
    return shard_.finish(total_length_ == 0 ? nothing_.value() : unpacked(total.body, 0), total_length_);
  }

  void add_own(PartialSums& partials) const {
    require(shard_.length == 0 || start_ % shard_.leaf == 0,
            "{}: the shard of rank {} starts at {}, inside a run; cut the shards at multiples of {}", op_, rank_,
            start_, shard_.leaf);
    for (const TreeNode& block : blocks_in(start_, shard_.length)) {
      const int64_t first = block.start * shard_.leaf - start_;
      partials.push(block, shard_.sum(first, std::min(first + block.size * shard_.leaf, shard_.length)));
    }
  }

  std::vector<TreeNode> blocks_in(int64_t start, int64_t positions) const {
    return blocks_of(ceil_div(start, shard_.leaf), ceil_div(start + positions, shard_.leaf));
  }

  Array unpacked(const std::string& sums, int number) const {
    const Array& model = nothing_.value();
    const int64_t bytes = model.size() * itemsize(model.dtype());
    return from_bytes(std::as_bytes(std::span(sums)).subspan(number * bytes, bytes), model.shape(), model.dtype(),
                      model.device());
  }

  /// Does nothing once a rank is known to have failed.
  void attempt(const std::function<void()>& work) {
    if (failure_) return;
    try {
      work();
    } catch (const std::exception& error) {
      own_error_ = std::current_exception();
      failure_ = fmt::format("rank {} failed: {}", rank_, error.what());
    }
  }

  void throw_any_failure() const {
    if (own_error_) std::rethrow_exception(own_error_);
    if (failure_) fail("{}: {}", op_, *failure_);
  }

  /// Sends a message up the tree, and returns the answer. The root gets its own message back.
  Message ask_parent(Message message) {
    if (rank_ == 0) return message;
    const int parent = rank_ & (rank_ - 1);
    send(parent, message);
    return receive(parent);
  }

  void send(int to, const Message& message) {
    const std::string& body = failure_ ? *failure_ : message.body;
    const std::array<int64_t, 4> head{message.start, message.length, std::ssize(body), failure_ ? 1 : 0};
    link_.send(to, std::as_bytes(std::span(head)));
    in_pieces(std::as_bytes(std::span(body)), [&](auto piece) { link_.send(to, piece); });
  }

  Message receive(int from) {
    std::array<int64_t, 4> head{};
    link_.receive(from, std::as_writable_bytes(std::span(head)));
    Message message{head[0], head[1], std::string(head[2], '\0')};
    in_pieces(std::as_writable_bytes(std::span(message.body)), [&](auto piece) { link_.receive(from, piece); });
    if (head[3] != 0 && !failure_) failure_ = message.body;
    return message;
  }

  std::string_view op_;
  detail::Link& link_;
  int rank_;
  std::vector<Child> children_;

  Shard shard_{};
  /// The sum of no positions, which has the shape, dtype and device of all sums.
  std::optional<Array> nothing_;
  int64_t start_ = 0;
  int64_t total_length_ = 0;

  std::optional<std::string> failure_;
  std::exception_ptr own_error_;
};

}  // namespace

Array add_up(std::string_view op, detail::Link& link, const std::function<Shard()>& describe) {
  // If this rank were interrupted, the others would wait for it for ever.
  const interrupts::Mask nothing(0);
  return Exchange(op, link).run(describe);
}

}  // namespace isobit::distributed
