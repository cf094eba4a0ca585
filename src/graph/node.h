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
struct Routine;

/// A view of a node's elements. Every array is one, and so is every operand.
struct Ref {
  std::shared_ptr<Node> node;
  layout::View view;
};

/// What a reduction or a scan runs over.
struct Span {
  /// A bit for each axis.
  std::uint32_t axes = 0;
  /// See fusion::Problem::block.
  int64_t block = 0;
  /// Of a product.
  bool is_hopper = false;
};

/// A flat run of elements that is stored, or that can be computed. Views are never nodes: they live on the edges.
/// Once a node is shared, what is not const in it is used under its device's lock.
struct Node {
  enum class Kind : std::uint8_t {
    stored,    // in `buffer`, from `offset`
    constant,  // `bits` in every element
    position,  // each element is its own position
    apply,     // `op`, on operands that all have one shape; its results lie in row-major order
    gather,    // the second operand, each element moved on in its node by the int64 of the first; likewise
    routine,   // what `routine` makes of the operands
    reduce,    // `reduction`, over `span` of the operands, which are its leaves' fields
    product,   // the sums over the last axis of the products of two operands, which it reads from memory
    scan,      // `reduction` over each prefix of one axis; its results lie in row-major order
  };

  Node(Kind of_kind, DType of_dtype, int64_t of_size, runtime::Device& on)
      : dtype(of_dtype), size(of_size), device(on), kind(of_kind) {}
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  const DType dtype;
  const int64_t size;
  runtime::Device& device;
  /// Of the tape that was running when it was made.
  const uint64_t tape = runtime::Tape::current_serial();

  Kind kind;
  /// It has been computed inside a kernel, but not kept.
  bool was_inlined = false;
  /// It stands for a view of another node; see `picked`. It never changes once an array holds the node.
  bool is_picked = false;
  Span span;
  uint64_t bits = 0;
  const math::ElementwiseOp* op = nullptr;
  const math::Reduction* reduction = nullptr;
  fusion::Offsets offsets;
  std::shared_ptr<const Routine> routine;
  std::vector<Ref> operands;
  /// If set, the results go there and the node is of no use afterwards.
  std::unique_ptr<Ref> destination;
  /// They never change once an array holds the node.
  Checks checks;
  Readers readers;
  std::shared_ptr<runtime::Stream> stream;

  /// Null if there are no elements.
  std::shared_ptr<runtime::Buffer> buffer;
  int64_t offset = 0;

  /// No less than the number of pending ops that it needs, and the stored bytes. May be read without the lock.
  std::atomic<int> pending_ops = 0;
  std::atomic<int64_t> needed_bytes = 0;
  /// False if no pending routine is among them. Likewise.
  std::atomic<bool> needs_routines = false;
  /// It lies in shared memory, or is pending and needs some. Likewise.
  std::atomic<bool> needs_shared = false;
  /// Whether it is on each of the lists of pinning.cpp. Likewise.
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
    needs_routines = false;
    needs_shared = buffer->is_shared();
    stream.reset();
    routine.reset();
    operands.clear();
  }

  int64_t bytes() const { return size * itemsize(dtype); }
  bool is_op() const { return kind >= Kind::apply; }
  bool reduces() const { return kind == Kind::reduce || kind == Kind::product; }
  bool combines() const { return reduces() || kind == Kind::scan; }
  /// Whether it may want any element of an operand, which an earlier kernel must therefore have stored.
  bool reads_from_memory(int operand) const { return kind == Kind::product || (kind == Kind::gather && operand == 1); }
};

}  // namespace isobit::graph
