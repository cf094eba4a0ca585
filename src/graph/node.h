#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "fusion/problem.h"
#include "graph/checks.h"
#include "graph/readers.h"
#include "layout/view.h"
#include "math/reductions.h"
#include "runtime/device.h"
#include "runtime/replay/tape.h"

namespace isobit::graph {

struct Node;
struct Call;

/// A view of a node's elements. Every array is one, and so is every operand.
struct Ref {
  std::shared_ptr<Node> node;
  layout::View view;
};

/// What a reduction or a scan runs over.
struct Extent {
  /// A bit for each axis.
  uint64_t axes = 0;
  /// See fusion::Problem::block.
  int64_t block = 0;
  /// A matmul's order, which is null for the tree.
  const mma::Order* order = nullptr;
  /// See fusion::Problem::longest_chain.
  int64_t longest_chain = 0;
};

/// How a shift or a join lays its operands along an axis of its result.
struct Laying {
  int axis = 0;
  /// Where the first operand starts. Only that of a shift may start elsewhere than at 0.
  int64_t start = 0;
  fusion::Border border = fusion::Border::open;
};

/// All that fusion looks at in a node, apart from its edges. It goes whole into the key of a remembered plan.
struct NodeAttributes {
  enum class Kind : std::uint8_t {
    stored,    // in `buffer`, from `offset`
    constant,  // `value` in every element
    position,  // each element is its own position
    apply,     // `op`, on operands that all have one shape; its results lie in row-major order
    gather,    // the second operand, with each element read at the int64 offset that the first gives
    shift,     // the operand, and around it what its border gives, as `laying` says; row-major
    join,      // the operands end to end, as `laying` says; row-major. If it has a call, that is how it is stored.
    result,    // one result of an Op; see Call
    reduce,    // `reduction`, over `extent` of the operands, which are its leaves' fields
    matmul,    // the sums over the last axis of the products of two operands, which it reads from memory
    scan,      // `reduction` over each prefix of one axis; its results lie in row-major order
  };

  Kind kind;
  const DType dtype;
  /// It has been computed inside a kernel, but not kept.
  bool was_inlined = false;
  /// It is stored whenever it is computed, which keeps a chain of elementwise ops short.
  bool ends_chain = false;
  const int64_t size;
  const math::ElementwiseOp* op = nullptr;
  const math::Reduction* reduction = nullptr;
  Extent extent{};
  fusion::Offsets offsets{};
  Laying laying{};
};

/// A flat run of elements that is stored, or that can be computed. Views are never nodes: they live on the edges.
/// Once a node is shared, what is not const in it is used under its device's lock.
struct Node : NodeAttributes, Immovable {
  Node(Kind of_kind, DType of_dtype, int64_t of_size, runtime::Device& on)
      : NodeAttributes{.kind = of_kind, .dtype = of_dtype, .size = of_size}, device(on) {}
  ~Node();

  runtime::Device& device;
  /// The serial number of the tape that was running when it was made.
  const uint64_t tape = runtime::Tape::current_serial();
  /// How many nodes its thread had made before it.
  const uint64_t serial = nodes_made++;
  static inline thread_local uint64_t nodes_made = 0;

  /// Under a dry tape, the slot of the input that it is the new value of, or -1. It may take over no other buffer.
  int replaced_slot = -1;
  /// It stands for a view of another node; see `picked`. It never changes once an array holds the node.
  bool is_picked = false;
  fusion::Constant value;
  std::shared_ptr<const Call> call;
  /// For a matmul that is a convolution.
  std::shared_ptr<const fusion::Windows> windows;
  std::vector<Ref> operands;
  /// If set, the results go there and the node is of no use afterwards.
  std::unique_ptr<Ref> destination;
  /// The checks of indices that its values depend on. They never change once an array holds the node.
  Checks checks;
  Readers readers;
  std::shared_ptr<runtime::Stream> stream;

  /// Null if there are no elements.
  std::shared_ptr<runtime::Buffer> buffer;
  int64_t offset = 0;

  // The atomic fields may be read without the lock.
  /// Upper bounds on the number of pending ops that it needs, and on the stored bytes that those hold. Under a
  /// dry tape, the first is the length of the chain of elementwise ops that it ends.
  std::atomic<int> pending_ops = 0;
  std::atomic<int64_t> needed_bytes = 0;
  /// False if no pending Op is among them.
  std::atomic<bool> needs_ops = false;
  /// It lies in memory that other libraries share, or is pending and needs such memory.
  std::atomic<bool> needs_shared = false;
  /// Whether it is on each of the lists of pinning.cpp.
  std::atomic<bool> is_watched = false;
  std::atomic<bool> is_summarized = false;
  /// Its number in the Subgraph that is being looked at.
  int number = -1;

  void become_stored(std::shared_ptr<runtime::Buffer> in, int64_t from) {
    kind = Kind::stored;
    buffer = std::move(in);
    offset = from;
    pending_ops = 0;
    needed_bytes = buffer->bytes();
    needs_ops = false;
    needs_shared = buffer->is_shared();
    stream.reset();
    call.reset();
    operands.clear();
  }

  int64_t bytes() const { return size * itemsize(dtype); }
  bool is_op() const { return kind >= Kind::apply; }
  bool lays() const { return kind == Kind::shift || kind == Kind::join; }
  /// The shape in which an op counts its elements, before any are reduced.
  Shape shape() const {
    Shape all = operands[0].view.shape;
    if (lays()) all[laying.axis] = size / (operands[0].view.size() / all[laying.axis]);
    return all;
  }
  bool reduces() const { return kind == Kind::reduce || kind == Kind::matmul; }
  bool combines() const { return reduces() || kind == Kind::scan; }
  /// Whether it may want any element of an operand, which an earlier kernel must therefore have stored.
  bool reads_from_memory(int operand) const { return kind == Kind::matmul || (kind == Kind::gather && operand == 1); }
};

/// Whether the view is all of its node's elements, in their order.
inline bool is_whole(const Ref& x) { return x.view.is_row_major() && x.view.size() == x.node->size; }

/// The view, with its offset counted from the start of the buffer. A pending node is taken to start there.
inline layout::View in_buffer(const Ref& x) { return {x.view.shape, x.view.strides, x.view.offset + x.node->offset}; }

/// Some nodes and all that they need, operands first. Each node's `number` is its place here, until the next Subgraph
/// on that device is made. The caller holds the device's lock.
class Subgraph {
 public:
  explicit Subgraph(std::span<Node* const> roots);

  const SmallVector<Node*>& nodes() const { return nodes_; }
  int size() const { return length(nodes_); }

  bool contains(const Node& node) const {
    return node.number >= 0 && node.number < size() && nodes_[node.number] == &node;
  }

  /// Whether an array, or a pending op that is not here, refers to the node.
  bool is_held(const Node& node) const { return outside_references_[node.number] > 0; }

 private:
  SmallVector<Node*> nodes_;
  SmallVector<long> outside_references_;
};

}  // namespace isobit::graph
