#include "math/complex/functions.h"
#include "math/floats.h"
#include "ops/linalg/orthogonal/numbers.h"
#include "ops/linalg/spectral/steps.h"

// Jacobi's method rotates pairs of columns, and for eigenvalues the same rows. Each round of a sweep pairs off all the
// columns, as a round of a tournament does its players. A sweep changes nothing in a matrix that has converged, so that
// can wait for its neighbours.
namespace isobit::ops::spectral {
namespace {

using namespace orthogonal;

/// A matrix usually takes fewer than 10.
constexpr int most_sweeps = 60;

/// On a GPU, a team of threads has each matrix. On a CPU, a thread has a matrix in each lane.
struct JacobiTeams {
  /// The longest side.
  int capacity;
  /// The cells of scratch memory for one matrix.
  int cells;
  int lanes = 1;
  /// A team's threads along the columns, and along the rows.
  int across = 1;
  int down = 1;
  int in_group = 1;

  int pitch() const { return capacity + 1; }
  int threads() const { return across * down; }
};

struct JacobiKernel {
  Spectrum spectrum;
  DType dtype;
  bool conjugates;
  JacobiTeams teams;
  StackArgument matrices;
  /// These three are row-major.
  int values;
  int right;
  int left;
  Argument count;
  Argument rows;
  Argument columns;
  Argument left_columns;

  void build(KernelBuilder& builder) const;
};

/// It turns (x, y) into (c x - conj(s) y, s x + c y).
struct PlaneRotation {
  Number sine;
  /// 1 - c, which keeps a small rotation orthogonal where c would round to 1.
  Value versine;

  std::pair<Number, Number> operator()(const Number& x, const Number& y) const {
    return {x - multiply_add(conjugate(sine), y, x * versine), y - multiply_add(-sine, x, y * versine)};
  }
  Value changes_any() const { return any(largest_part(sine) != 0); }
};

class Jacobi {
 public:
  Jacobi(KernelBuilder& builder, const JacobiKernel& kernel)
      : builder_(builder),
        kernel_(kernel),
        teams_(kernel.teams),
        real_(part_dtype(kernel.dtype)),
        memory_(builder.scratch(real_, teams_.cells * teams_.lanes * teams_.in_group)),
        rows_(builder.argument(kernel.rows, int32)),
        columns_(builder.argument(kernel.columns, int32)),
        team_(builder.is_gpu() ? builder.thread() / teams_.threads() : index(0)),
        member_(builder.is_gpu() ? builder.thread() % teams_.threads() : index(0)),
        matrix_((builder.group() * teams_.in_group + convert(team_, int64)) * teams_.lanes),
        present_(builder.argument(kernel.count) - matrix_) {
    if (!builder.is_gpu()) builder.make_dynamic(memory_);
  }

  void run() {
    load_matrix();
    scale_matrix();
    if (has_vectors()) make_identity(second, columns_);
    converge();
    each(columns_,
         [&](Value column) { set_note(0, column, is_hermitian() ? get(first, column, column).real : norm(column)); });
    meet(builder_);
    each(columns_, [&](Value column) { finish_column(column); });
    if (kernel_.left >= 0) finish_left_vectors();
  }

 private:
  /// The first area starts with the matrix, and the second gathers the rotations. Two rows of notes come before them.
  enum Area : std::uint8_t { first, second };
  using Visit = std::function<void(Value)>;

  bool is_hermitian() const { return kernel_.spectrum == Spectrum::eigenvalues; }
  bool has_vectors() const { return kernel_.right >= 0; }
  Value index(int number) const { return builder_.integer(number, int32); }
  Value real(double number) const { return builder_.constant({real_, teams_.lanes}, number); }
  Number zero() const { return zero_of(builder_, kernel_.dtype, teams_.lanes); }

  // These share indices out among a team. Loops across and down go inside each other.
  void each(Value end, const Visit& visit) const { builder_.for_range(member_, end, teams_.threads(), visit); }
  void across(Value end, const Visit& visit) const {
    builder_.for_range(member_ % teams_.across, end, teams_.across, visit);
  }
  void down(Value end, const Visit& visit) const {
    builder_.for_range(member_ / teams_.across, end, teams_.down, visit);
  }
  void each_element(Value rows, Value columns, const std::function<void(Value, Value)>& visit) const {
    down(rows, [&](Value row) { across(columns, [&](Value column) { visit(row, column); }); });
  }

  /// Each lane may have a cell of its own.
  ir::Address address(Value cell) const {
    const Value start = (team_ * teams_.cells + cell) * teams_.lanes;
    return {memory_, cell.lanes() > 1 ? start + builder_.lane_numbers(cell.type()) : start};
  }
  ir::Address address(Area area, int part, Value row, Value column) const {
    const int plane = area * (is_complex(kernel_.dtype) ? 2 : 1) + part;
    return address(row * teams_.pitch() + column + teams_.capacity * (2 + plane * teams_.pitch()));
  }
  Number get(Area area, Value row, Value column) const {
    const auto part = [&](int which) { return builder_.load(address(area, which, row, column), teams_.lanes); };
    return {part(0), is_complex(kernel_.dtype) ? part(1) : Value()};
  }
  void set(Area area, Value row, Value column, const Number& x) const {
    builder_.store(address(area, 0, row, column), x.real);
    if (x.is_complex()) builder_.store(address(area, 1, row, column), x.imag);
  }
  Value note(int row, Value at) const { return builder_.load(address(at + row * teams_.capacity), teams_.lanes); }
  void set_note(int row, Value at, Value x) const { builder_.store(address(at + row * teams_.capacity), x); }

  /// Stores at a place in each matrix's result, which has `size` elements.
  void store_result(int memory, Value size, Value place, const Number& x) const {
    const Value lane = builder_.lane_numbers({int64, teams_.lanes});
    const auto finished = [&](Value part) { return select(is_finite_, part + 0, NAN); };
    block::store_number(builder_,
                        {memory, (matrix_ + lane) * convert(size, int64) + convert(place, int64), {}, lane < present_},
                        per_part(finished, x));
  }

  void load_matrix() const {
    const StackArgument& stack = kernel_.matrices;
    const std::vector<Value> strides = builder_.arguments(stack.strides);
    const auto load = [&](Value row, Value column) {
      const Value at = builder_.argument(stack.offset) + matrix_ * strides[0] + convert(row, int64) * strides[1] +
                       convert(column, int64) * strides[2];
      return block::load_number(builder_, {stack.memory, at, strides[0], present_}, kernel_.dtype, teams_.lanes);
    };
    each_element(rows_, columns_, [&](Value row, Value column) {
      Number x = is_hermitian() ? load(max(row, column), min(row, column)) : load(row, column);
      if (is_hermitian() && x.is_complex()) x.imag = select(row == column, 0, select(row < column, -x.imag, x.imag));
      set(first, row, column, x);
    });
    meet(builder_);
  }

  Value largest_in(Value column) const {
    const ir::Variable largest(real(0));
    builder_.for_range(0, rows_, 1,
                       [&](Value row) { largest.set(max(largest.get(), largest_part(get(first, row, column)))); });
    return largest.get();
  }

  /// A matrix that is not finite becomes zeros.
  void scale_matrix() {
    each(columns_, [&](Value column) { set_note(0, column, largest_in(column)); });
    meet(builder_);
    const ir::Variable largest(real(0));
    builder_.for_range(0, columns_, 1, [&](Value column) { largest.set(max(largest.get(), note(0, column))); });
    is_finite_ = math::is_finite(largest.get());
    scale_ = unit_scale(largest.get());
    each_element(rows_, columns_, [&](Value row, Value column) {
      set(first, row, column, select_number(is_finite_, get(first, row, column) * scale_, zero()));
    });
  }

  void make_identity(Area area, Value size) const {
    each_element(size, size, [&](Value row, Value column) {
      set(area, row, column, number_like(zero(), select(row == column, real(1), 0)));
    });
  }

  void converge() const {
    const int counter = builder_.threads() > 1 ? builder_.scratch(uint32, 1) : -1;
    const ir::Variable counted(builder_.integer(0, uint32));
    if (counter >= 0) builder_.store({counter, index(0), {}, builder_.thread() == 0}, counted.get());
    meet(builder_);
    const ir::Variable sweeps(index(0));
    const ir::Variable rotated(builder_.constant({bool_}, true));
    const auto goes_on = [&] { return rotated.get() & (sweeps.get() < most_sweeps); };
    builder_.while_loop(goes_on, [&] {
      sweeps.set(sweeps.get() + 1);
      rotated.set(false);
      builder_.for_range(0, rounds(), 1, [&](Value round) { play(round, rotated); });
      if (counter < 0) return;
      builder_.if_then(rotated.get(), [&] { builder_.increase(counter, index(0), counted.get().like(1)); });
      builder_.barrier();
      const Value total = builder_.load({counter, index(0)});
      rotated.set(total != counted.get());
      counted.set(total);
    });
  }

  Value rounds() const { return (columns_ - 1) | 1; }

  /// Visits the pairs of a round, each with its number and its columns. Of an odd number of columns, one rests.
  void each_pair(Value round, const std::function<void(Value, Value, Value)>& visit) const {
    const Value circle = rounds();
    across((columns_ + 1) >> 1, [&](Value pair) {
      const Value ahead = round + pair - select(round + pair >= circle, circle, 0);
      const Value behind = select(pair == 0, circle, round - pair + select(round < pair, circle, 0));
      const Value later = max(ahead, behind);
      builder_.if_then(later < columns_, [&] { visit(pair, min(ahead, behind), later); });
    });
  }

  void play(Value round, const ir::Variable& rotated) const {
    builder_.if_then(member_ < teams_.across, [&] {
      each_pair(round, [&](Value pair, Value p, Value q) {
        const PlaneRotation rotation = choose_rotation(p, q);
        rotated.set(rotated.get() | rotation.changes_any());
        set_note(0, 3 * pair, rotation.versine);
        set_note(0, 3 * pair + 1, rotation.sine.real);
        if (rotation.sine.is_complex()) set_note(0, 3 * pair + 2, rotation.sine.imag);
      });
    });
    meet(builder_);
    each_pair(round, [&](Value pair, Value p, Value q) { rotate(pair, p, q, false); });
    meet(builder_);
    if (!is_hermitian()) return;
    each_pair(round, [&](Value pair, Value p, Value q) { rotate(pair, p, q, true); });
    meet(builder_);
  }

  struct Hermitian2x2 {
    Value top;
    Value bottom;
    Number corner;
  };

  Hermitian2x2 dot_products(Value p, Value q) const {
    const ir::Variable top(real(0));
    const ir::Variable bottom(real(0));
    const NumberVariable corner(zero());
    builder_.for_range(0, rows_, 1, [&](Value row) {
      const Number x = get(first, row, p);
      const Number y = get(first, row, q);
      top.set(add_square(x, top.get()));
      bottom.set(add_square(y, bottom.get()));
      corner.set(multiply_add(conjugate(x), y, corner.get()));
    });
    return {top.get(), bottom.get(), corner.get()};
  }

  /// For eigenvalues, it also updates the four elements where the pair's rows and columns meet.
  PlaneRotation choose_rotation(Value p, Value q) const {
    const auto [top, bottom, corner] =
        is_hermitian() ? Hermitian2x2{get(first, p, p).real, get(first, q, q).real, get(first, p, q)}
                       : dot_products(p, q);
    const double epsilon = epsilon_of(real_);
    // A dot product has rounding errors of its own, which no rotation removes.
    const Value tolerance = (is_hermitian() ? real(1) : convert(rows_, real_)) * (epsilon * epsilon);
    const Value square = add_square(corner, real(0));
    const Value rotates = square > max(abs(top * bottom) * tolerance, std::ldexp(1.0, -5 * fraction_bits(real_)));
    const Value half_gap = (bottom - top) * 0.5;
    const Value radius = sqrt(fma(half_gap, half_gap, square));
    const Value inverse = select(rotates, 1 / (half_gap + select(half_gap < 0, -radius, radius)), 0);
    const Value shift = square * inverse;
    const Value tangent_square = shift * inverse;
    const Value secant = sqrt(1 + tangent_square);
    if (is_hermitian()) {
      set(first, p, p, number_like(corner, top - shift));
      set(first, q, q, number_like(corner, bottom + shift));
      set(first, p, q, zero());
      set(first, q, p, zero());
    }
    return {corner * (inverse / secant), tangent_square / fma(secant, secant, secant)};
  }

  void rotate(Value pair, Value p, Value q, bool takes_rows) const {
    const Number sine{note(0, 3 * pair + 1), is_complex(kernel_.dtype) ? note(0, 3 * pair + 2) : Value()};
    const PlaneRotation rotation{takes_rows ? conjugate(sine) : sine, note(0, 3 * pair)};
    const auto rotate_at = [&](Area area, Value other) {
      const auto row = [&](Value own) { return takes_rows ? own : other; };
      const auto column = [&](Value own) { return takes_rows ? other : own; };
      const auto [x, y] = rotation(get(area, row(p), column(p)), get(area, row(q), column(q)));
      set(area, row(p), column(p), x);
      set(area, row(q), column(q), y);
    };
    builder_.if_then(rotation.changes_any(), [&] {
      down(rows_, [&](Value other) {
        if (!is_hermitian()) return rotate_at(first, other);
        builder_.if_then((other != p) & (other != q), [&] { rotate_at(first, other); });
      });
      if (has_vectors() && !takes_rows) down(columns_, [&](Value row) { rotate_at(second, row); });
    });
  }

  /// Also brings the column's greatest element near 1, so that a short column keeps its direction.
  Value norm(Value column) const {
    const Value scale = unit_scale(largest_in(column));
    const ir::Variable squares(real(0));
    builder_.for_range(0, rows_, 1, [&](Value row) {
      const Number x = get(first, row, column) * scale;
      set(first, row, column, x);
      squares.set(add_square(x, squares.get()));
    });
    return sqrt(squares.get()) / scale;
  }

  /// The place of a column's value among the sorted ones.
  Value rank_of(Value column) const {
    const Value own = note(0, column);
    const ir::Variable rank(real(0));
    builder_.for_range(0, columns_, 1, [&](Value other) {
      const Value value = note(0, other);
      const Value is_before = (is_hermitian() ? value < own : value > own) | ((value == own) & (other < column));
      rank.set(rank.get() + select(is_before, real(1), 0));
    });
    return rank.get();
  }

  /// The first element of greatest magnitude in a right vector, and that magnitude's square.
  std::pair<Number, Value> leading_element(Value column) const {
    const NumberVariable leader(zero());
    const ir::Variable greatest(real(0));
    builder_.for_range(0, columns_, 1, [&](Value row) {
      const Number x = get(second, row, column);
      const Value size = x.is_complex() ? x.real * x.real + x.imag * x.imag : abs(x.real);
      leader.set(select_number(size > greatest.get(), x, leader.get()));
      greatest.set(max(greatest.get(), size));
    });
    return {leader.get(), greatest.get()};
  }

  void finish_column(Value column) const {
    const Value rank = rank_of(column);
    const Value place = convert(rank, int32);
    store_result(kernel_.values, columns_, place, {note(0, column) / scale_});
    if (!has_vectors()) return;
    const auto leading = leading_element(column);
    const Number& leader = leading.first;
    const Value factor = leader.is_complex() ? 1 / sqrt(leading.second) : select(leader.real < 0, real(-1), 1);
    const auto in_phase = [&](const Number& x) {
      return (x.is_complex() ? math::complex::multiply(x, conjugate(leader)) : x) * factor;
    };
    builder_.for_range(0, columns_, 1, [&](Value row) {
      const Number x = in_phase(get(second, row, column));
      store_result(kernel_.right, columns_ * columns_, row * columns_ + place, kernel_.conjugates ? conjugate(x) : x);
    });
    if (kernel_.left < 0) return;
    set_note(1, column, rank);
    builder_.for_range(0, rows_, 1, [&](Value row) { set(first, row, column, in_phase(get(first, row, column))); });
  }

  /// Dividing the columns by their norms would not do where those are 0. So U is the Q of the sorted columns, which
  /// move to the second area. The first then gathers Qᴴ.
  void finish_left_vectors() const {
    meet(builder_);
    each_element(rows_, columns_, [&](Value row, Value column) {
      set(second, row, convert(note(1, column), int32), get(first, row, column));
    });
    meet(builder_);
    make_identity(first, rows_);
    builder_.for_range(0, columns_, 1, [&](Value step) {
      meet(builder_);
      reflect(step);
    });
    meet(builder_);
    const Value kept = builder_.argument(kernel_.left_columns, int32);
    each_element(rows_, kept, [&](Value row, Value column) {
      store_result(kernel_.left, rows_ * kept, row * kept + column, conjugate(get(first, column, row)));
    });
  }

  void reflect(Value step) const {
    const auto below = [&](const Visit& visit) { builder_.for_range(step + 1, rows_, 1, visit); };
    const ir::Variable squares(real(0));
    below([&](Value row) { squares.set(add_square(get(second, row, step), squares.get())); });
    const Reflector reflector(get(second, step, step), squares.get());
    const auto reflect_column = [&](Area area, Value column) {
      const NumberVariable dot(zero());
      below([&](Value row) {
        dot.set(multiply_add(conjugate(get(second, row, step)), get(area, row, column), dot.get()));
      });
      const Number top = get(area, step, column);
      const Number multiple = -reflector.multiple(top, dot.get());
      // The sign makes R's diagonal positive.
      set(area, step, column, multiply_add(multiple, reflector.head, top) * select(reflector.beta < 0, real(-1), 1));
      below([&](Value row) {
        set(area, row, column, multiply_add(multiple, get(second, row, step), get(area, row, column)));
      });
    };
    each(columns_ - step - 1, [&](Value later) { reflect_column(second, step + 1 + later); });
    each(rows_, [&](Value column) { reflect_column(first, column); });
  }

  KernelBuilder& builder_;
  const JacobiKernel& kernel_;
  const JacobiTeams& teams_;
  DType real_;
  int memory_;
  Value rows_;
  Value columns_;
  Value team_;
  /// The thread's number in its team.
  Value member_;
  /// The matrix of the first lane, and how many the batch has from there on.
  Value matrix_;
  Value present_;
  Value is_finite_;
  Value scale_;
};

void JacobiKernel::build(KernelBuilder& builder) const { Jacobi(builder, *this).run(); }

JacobiTeams choose_teams(const Target& target, const Tensor& matrices, int areas) {
  const DType dtype = matrices.dtype;
  const int side = static_cast<int>(ceil_pow2(std::max<int64_t>(matrices.view.shape[1], 4)));
  const int capacity = std::min(side, longest_jacobi_side(dtype));
  // An odd number spreads the teams over the banks of shared memory.
  JacobiTeams teams{capacity, capacity * (2 + areas * (is_complex(dtype) ? 2 : 1) * (capacity + 1)) | 1};
  if (!target.is_gpu()) {
    teams.lanes = matrices.view.shape[0] > 1 ? orthogonal::row_lanes(target, dtype) : 1;
    return teams;
  }
  const int threads = std::min(target.max_group_size, 128);
  teams.across = std::min(side / 2, threads);
  teams.down = std::min(side / 4, threads / teams.across);
  const int64_t fitting = (plain_shared_bytes - 1024) / (teams.cells * itemsize(part_dtype(dtype)));
  teams.in_group = std::min(threads / teams.threads(), static_cast<int>(floor_pow2(fitting)));
  return teams;
}

}  // namespace

void plan_jacobi(Plan& plan, Spectrum spectrum, const Tensor& matrices, const Decomposition& results, bool conjugates) {
  const Shape& shape = matrices.view.shape;
  const JacobiTeams teams = choose_teams(plan.target, matrices, results.right.exists() ? 2 : 1);
  LaunchBuilder launch(plan, "jacobi", ceil_div(shape[0], int64_t{teams.lanes} * teams.in_group),
                       8 * matrices.size() * shape[2]);
  launch.group_size = teams.threads() * teams.in_group;
  launch.finish(JacobiKernel{
      .spectrum = spectrum,
      .dtype = matrices.dtype,
      .conjugates = conjugates && is_complex(matrices.dtype),
      .teams = teams,
      .matrices = {launch.read(matrices), launch.pass(matrices.view.offset), launch.pass_each(matrices.view.strides)},
      .values = launch.write(results.values),
      .right = launch.write(results.right),
      .left = launch.write(results.left),
      .count = launch.pass(shape[0]),
      .rows = launch.pass(shape[1]),
      .columns = launch.pass(shape[2]),
      .left_columns = launch.pass(results.left.exists() ? results.left.view.shape[2] : 0)});
}

}  // namespace isobit::ops::spectral
