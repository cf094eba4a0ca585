#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fusion/windows.h"
#include "layout/view.h"
#include "math/reductions.h"
#include "mma/orders.h"

namespace isobit::fusion {

/// When a term is computed: for every element, or once for every result of the reductions.
enum class Stage : std::uint8_t { element, result };

/// What an index stands for where it lies outside its axis. Only `open` and `edge` let it lie more than the axis's size
/// away.
enum class Border : std::uint8_t {
  open,       // nothing: a load touches no memory, and gives zero
  edge,       // the nearest element
  wrap,       // the element that lies the axis's size further on, or back
  reflect,    // its mirror image in the nearest element
  symmetric,  // its mirror image in the end of the axis
};

/// One value of a fused computation. It has no sizes, strides or scalars' values, so one kernel serves them all.
struct Term {
  enum class Kind : std::uint8_t {
    load,      // from port `slot`
    gather,    // from port `slot`, at the offset that the int64 operand gives, which stays inside the buffer
    position,  // the position that port `slot` points to
    border,    // whether the index that port `slot` points to lies within its axis
    scalar,    // number `slot`
    apply,     // `op`
    reduce,    // `reduction`, from the element stage to the result stage
    matmul,    // the sum of the products of two loads, in `order`; it too gives a result
    partial,   // field `slot` of a reduction, before its projection
    scan,      // `reduction` over each prefix of the last axis
    carry,     // from port `slot`, a field of what lies before a scan's segment; see split_off_carries
    store,     // to port `slot`
  };

  Kind kind;
  DType dtype;
  Stage stage = Stage::element;
  int slot = -1;
  /// Earlier terms, or -1. An element term may name a result: that of its own row.
  /// Those of a load, a position or a border are borders; see Port.
  std::array<int, 3> operands{-1, -1, -1};
  const math::ElementwiseOp* op = nullptr;
  const math::Reduction* reduction = nullptr;
  /// Null for the tree order.
  const mma::Order* order = nullptr;
  Border border = Border::open;

  int arity() const { return static_cast<int>(std::ranges::find(operands, -1) - operands.begin()); }
  std::span<const int> inputs() const { return std::span(operands).first(arity()); }
  /// Roughly, in instructions.
  int cost() const;
  bool has_port() const { return touches_memory() || kind == Kind::position || kind == Kind::border; }
  bool has_borders() const {
    return operands[0] >= 0 && (kind == Kind::load || kind == Kind::position || kind == Kind::border);
  }
  bool touches_memory() const {
    return kind == Kind::load || kind == Kind::gather || kind == Kind::store || kind == Kind::carry;
  }
};
using Terms = SmallVector<Term>;

/// What is known of the offsets that a gather computes from its indices, or by which borders move a port.
struct Offsets {
  /// Each is a multiple of this.
  int64_t unit = 0;
  int64_t furthest = 0;
};

/// A port says where a term finds its element: offset + Σ index · stride, over the problem's axes. That holds
/// while the indices of the term's borders lie within their axes. Where a border moves its index, the port follows.
struct Port {
  /// Which of the problem's buffers; -1 for a position or a border.
  int buffer;
  int64_t offset;
  Strides strides;
  Offsets offsets{};
  /// The stride along the axis of each of the term's borders.
  std::array<int64_t, 3> border_strides{};
  /// The size of a border's own axis, or how many elements the buffer of a load with borders is known to have.
  int64_t extent = 0;
};

/// Cuts one axis of a matmul into groups, where offsets on the device say. Its axes are (group, row, column, k).
struct Grouping {
  /// Each group of rows has a right operand of its own, and the first axis then has size 1. Each group along k has
  /// a result of its own.
  enum class Axis : std::uint8_t { none, rows, depth };

  Axis axis = Axis::none;
  /// The buffer of int64 that says where each group ends, and their number. Any offsets are safe.
  int buffer = -1;
  int64_t count = 0;
};

/// The value of a scalar term.
struct Constant {
  uint64_t bits = 0;
  /// See Scalar::varying.
  int varying = -1;
};

/// A fused computation over an index space.
struct Problem {
  Terms terms{};
  /// The kept axes, then the reduced ones.
  Shape shape{};
  int kept_rank = 0;
  /// If not 0, the tree stops at blocks of this many reduced elements, and those are folded from the left.
  int64_t block = 0;
  std::vector<Port> ports{};
  SmallVector<Constant> scalars{};
  int buffer_count = 0;
  Grouping grouping{};
  /// Null unless the matmul is a convolution.
  std::shared_ptr<const Windows> windows{};
  /// If not 0, a matrix unit's chains end after this power of two along k, and the tree joins them.
  int64_t longest_chain = 0;

  int rank() const { return length(shape); }
  /// The number of results, or of elements if nothing is reduced.
  int64_t kept_size() const;
  int64_t reduced_size() const;
  /// By a term that touches memory. A gather counts each time.
  int64_t elements_touched(const Term& term) const;
  /// The fold of up to three blocks is their tree.
  bool has_chain() const { return block > 0 && reduced_size() > 3 * block; }
  /// The most elements that a launch may fold as one tree.
  int64_t longest_tree() const { return has_chain() ? block : ceil_pow2(reduced_size()); }
  /// How many pieces the results make when the last kept axis is cut every `width` elements.
  int64_t kept_pieces(int64_t width) const;

  /// Appends a term with a port, or a scalar, and returns its number.
  int add(Term term, Port port);
  int add(Term term, Constant scalar);
  int add(Term term);
  /// Appends a term of another problem, whose operands are here under the `renamed` numbers.
  int copy_term(const Problem& source, int id, const SmallVector<int>& renamed);

  void permute(const Axes& order);
  void move_axis(int from, int to);
  /// Joins axes where every port allows. One kept axis always remains, and in a reduction one reduced axis.
  void merge_axes();
  /// Where a gather is only stored, makes both move unsigned integers, so that one kernel serves each element size.
  void gather_as_bits();
  /// The terms that vary along an axis, as the index of a gathered row does not. They decide a vector's lanes.
  Terms along(int axis) const;
  Terms along_rows() const { return along(rank() - 1); }
  /// Drops the other stores, and whatever only they depend on.
  void keep_stores(const std::function<bool(int)>& is_kept);
};

/// Whether it has a reduction or a scan, and so reduced axes.
bool reduces(const Terms& terms);
bool scans(const Terms& terms);
bool gathers(const Terms& terms);
/// Whether it has a matmul. Then the two operands are its only element terms and come first, and the matmul is third.
bool multiplies(const Terms& terms);
/// Whether elements use the results of their rows, so that the rows take several passes.
bool spreads(const Terms& terms);
/// For each term, the first pass that can compute it. A pass runs over the elements, and then computes results.
SmallVector<int> passes_of(const Terms& terms);
int pass_count(const Terms& terms);
/// Roughly, in instructions per element.
int cost(const Terms& terms);
/// The distinct ops, joined by underscores.
std::string name(const Terms& terms);

}  // namespace isobit::fusion
