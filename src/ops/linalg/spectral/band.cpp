#include "math/floats.h"
#include "ops/linalg/orthogonal/numbers.h"
#include "ops/linalg/products.h"
#include "ops/linalg/spectral/steps.h"

// Step t makes a reflector (tau, v_t) from a row of a matrix M, and multiplies M by it from the right. That subtracts
// w_t v_tᴴ from M, where w_t = tau M v_t, and v_t w_tᴴ from Mᴴ. The steps take turns on Aᴴ and A, which are both kept,
// so that every sum runs along a row. A Hermitian matrix is both at once.
//
// A step has two launches. The second subtracts the two terms that M is behind by, and forms M v_t in the same pass.
namespace isobit::ops::spectral {
namespace {

using namespace orthogonal;

/// A strip is this many neighbouring elements of a row. It is a thread's vector, or has a thread for each element.
constexpr int strip_width = 32;
/// A reflector's sums have a chain for each element of this many strips.
constexpr int reflector_strips = 8;
/// A matrix's vectors are rows of one buffer: the latest v, the latest w, and M v.
constexpr int kept_steps = 4;
constexpr int product_row = 2 * kept_steps;
constexpr int vector_rows = product_row + 1;

int strip_lanes(const Target& target) {
  return target.is_gpu() && target.max_group_size >= strip_width ? 1 : strip_width;
}

/// What both kernels of a step are told. A row has its real parts and then its imaginary ones, each padded to `pitch`.
struct BandStep {
  DType dtype;
  int copies;
  int work;
  int vectors;
  Argument size;
  Argument pitch;
  Argument number;
};

/// One matrix during a step.
class StepAccess {
 public:
  StepAccess(KernelBuilder& builder, const BandStep& step, Value matrix)
      : size(builder.argument(step.size)),
        pitch(builder.argument(step.pitch)),
        number(builder.argument(step.number)),
        row(number >> (step.copies - 1)),
        column((number + 1) >> (step.copies - 1)),
        copy(matrix * step.copies + (number & (step.copies - 1))),
        lanes(strip_lanes(builder.target)),
        place(lanes == 1 ? builder.thread_id(int64) & (strip_width - 1) : builder.integer(0)),
        builder_(builder),
        step_(step),
        matrix_(matrix) {}

  /// A row of a memory.
  struct Row {
    int memory;
    Value start;
  };
  Row of_work(Value which) const { return {step_.work, (copy * size + which) * row_stride()}; }
  /// The vectors of this many steps ago.
  Row v(int ago) const { return of_vectors((number - ago) & (kept_steps - 1)); }
  Row w(int ago) const { return of_vectors(((number - ago) & (kept_steps - 1)) + kept_steps); }
  Row product() const { return of_vectors(builder_.integer(product_row)); }

  Number load(const Row& from, Value at, int count, Value guard = {}) const {
    const auto part = [&](Value index) { return builder_.load({from.memory, from.start + index, {}, guard}, count); };
    return {part(at), is_complex(step_.dtype) ? part(at + pitch) : Value()};
  }
  void store(const Row& to, Value at, const Number& x, Value guard = {}) const {
    builder_.store({to.memory, to.start + at, {}, guard}, x.real);
    if (x.is_complex()) builder_.store({to.memory, to.start + at + pitch, {}, guard}, x.imag);
  }

  /// Adds the halves of a strip until one element is left. Every thread gets it.
  Value fold(Value x) const {
    for (int distance = strip_width / 2; distance > 0; distance /= 2) {
      std::vector<int> partners(lanes);
      for (int lane = 0; lane < lanes; ++lane) partners[lane] = lane ^ distance;
      x = x + (lanes == 1 ? exchange(x, distance) : shuffle(x, x, partners));
    }
    return extract(x, 0) + 0;
  }

  const Value size;
  const Value pitch;
  const Value number;
  /// The reflector comes from this row, from this column on.
  const Value row;
  const Value column;
  /// M's number among the copies of all matrices.
  const Value copy;
  const int lanes;
  /// Where the thread's first lane is in a strip.
  const Value place;

 private:
  Value row_stride() const { return pitch * (is_complex(step_.dtype) ? 2 : 1); }
  Row of_vectors(Value which) const { return {step_.vectors, (matrix_ * vector_rows + which) * row_stride()}; }

  KernelBuilder& builder_;
  const BandStep& step_;
  Value matrix_;
};

/// The factors of the two terms that M is behind by, at one row or at some columns.
struct Behind {
  Number own;
  Number other;
};

Number caught_up(const Number& x, const Behind& row, const Behind& columns) {
  return multiply_add(-row.other, conjugate(columns.other), multiply_add(-row.own, conjugate(columns.own), x));
}

/// A group finishes the last step's w, and then makes this step's reflector.
struct ReflectRowKernel {
  BandStep step;
  int band;
  int taus;
  int reflectors;

  /// Visits the strips from that of the step's row on, and sums what `add` adds to the chains.
  static Value sum_strips(KernelBuilder& builder, const StepAccess& m, DType dtype,
                          const std::function<Value(Value, Value)>& add) {
    const int chains = builder.scratch(dtype, reflector_strips * strip_width);
    each_chain(builder, m, [&](Value chain) {
      const ir::Variable sum(builder.constant({dtype, m.lanes}, 0));
      builder.for_range((m.row & -strip_width) + chain, m.pitch, reflector_strips * strip_width,
                        [&](Value at) { sum.set(add(at, sum.get())); });
      builder.store({chains, chain}, sum.get());
    });
    meet(builder);
    Value total = builder.load({chains, m.place}, m.lanes);
    for (int strip = 1; strip < reflector_strips; ++strip)
      total = total + builder.load({chains, m.place + strip * strip_width}, m.lanes);
    return m.fold(total);
  }

  static void each_chain(KernelBuilder& builder, const StepAccess& m, const std::function<void(Value)>& visit) {
    builder.for_range(builder.thread_id(int64) * m.lanes, builder.integer(int64_t{reflector_strips} * strip_width),
                      builder.threads() * m.lanes, visit);
  }

  /// How far each lane is past the step's column.
  static Value distances(KernelBuilder& builder, const StepAccess& m, Value at, DType dtype) {
    return builder.lane_numbers({dtype, m.lanes}) + convert(convert(at - m.column, int32), dtype);
  }

  void build(KernelBuilder& builder) const {
    if (builder.target.can_start_early) builder.start_early();
    const DType real = part_dtype(step.dtype);
    const bool is_hermitian = step.copies == 1;
    const Value matrix = builder.group();
    const StepAccess m(builder, step, matrix);
    const Value tau_at = matrix * m.size * step.copies + m.number;
    const Number last_tau = block::load_number(builder, {taus, tau_at - 1, {}, m.number > 0}, step.dtype);

    // Reflecting a Hermitian matrix from both sides takes this many times v off w.
    Value overlap;
    if (is_hermitian) {
      overlap =
          add_square(last_tau, last_tau.real.like(0)) * -0.5 * sum_strips(builder, m, real, [&](Value at, Value sum) {
            return multiply_add(conjugate(m.load(m.v(1), at, m.lanes)), m.load(m.product(), at, m.lanes), {sum, sum})
                .real;
          });
    }
    const auto last_w = [&](Value at, int lanes) {
      const Number w = m.load(m.product(), at, lanes) * last_tau;
      if (!is_hermitian) return w;
      return per_part([&](Value v, Value part) { return fma(overlap, v, part); }, m.load(m.v(1), at, lanes), w);
    };
    const Behind at_row{is_hermitian ? last_w(m.row, 1) : m.load(m.w(2), m.row, 1), m.load(m.v(1), m.row, 1)};
    const auto element = [&](Value at, const Number& w) {
      const int lanes = w.real.lanes();
      return conjugate(
          caught_up(m.load(m.of_work(m.row), at, lanes), at_row, {m.load(m.v(step.copies), at, lanes), w}));
    };
    const Value column = min(m.column, m.size - 1);
    const Number alpha = select_number(m.column < m.size, element(column, last_w(column, 1)), zero_like(last_tau));
    const Value diagonal = element(m.row, last_w(m.row, 1)).real;

    const Reflector reflector(alpha, sum_strips(builder, m, real, [&](Value at, Value sum) {
                                const Number w = last_w(at, m.lanes);
                                const Number x =
                                    select_number(distances(builder, m, at, real) > 0, element(at, w), zero_like(w));
                                m.store(m.w(1), at, w);
                                m.store(m.v(0), at, x);
                                return add_square(x, sum);
                              }));
    store_vector(builder, m, reflector);
    builder.if_then(builder.thread() == 0, [&] {
      block::store_number(builder, {taus, tau_at}, reflector.tau);
      builder.store({band, (is_hermitian ? 2 * matrix + 1 : m.copy) * m.size + m.row}, reflector.beta);
      if (is_hermitian) builder.store({band, 2 * matrix * m.size + m.row}, diagonal);
    });
  }

  void store_vector(KernelBuilder& builder, const StepAccess& m, const Reflector& reflector) const {
    each_chain(builder, m, [&](Value chain) {
      builder.for_range((m.row & -strip_width) + chain, m.pitch, reflector_strips * strip_width, [&](Value at) {
        Number v = reflector.element(m.load(m.v(0), at, m.lanes));
        v.real = select(distances(builder, m, at, v.real.dtype()) == 0, 1, v.real);
        m.store(m.v(0), at, v);
        if (reflectors >= 0) block::store_number(builder, {reflectors, (m.copy * m.size + m.row) * m.pitch + at}, v);
      });
    });
  }
};

/// Updates the rows below the step's, and multiplies them by v. A group takes `chunk` rows.
struct UpdateRowsKernel {
  BandStep step;
  Argument rows;
  Argument total_rows;
  Argument chunk;

  void build(KernelBuilder& builder) const {
    if (builder.target.can_start_early) builder.start_early();
    const auto visit = [&](Value item) {
      const auto [matrix, below] = block::divide(item, builder.argument(rows));
      const StepAccess m(builder, step, matrix);
      update(builder, m, m.row + 1 + below);
    };
    if (builder.is_gpu()) return visit(builder.group());
    const Value first = builder.group() * builder.argument(chunk);
    builder.for_range(first, min(first + builder.argument(chunk), builder.argument(total_rows)), 1, visit);
  }

  void update(KernelBuilder& builder, const StepAccess& m, Value row) const {
    // A compiler cannot move loads past a store, so a thread asks for several strips at once.
    const int together = m.lanes == 1 ? 32 / itemsize(step.dtype) : 1;
    const StepAccess::Row work = m.of_work(row);
    const Behind at_row{m.load(m.w(step.copies), row, 1), m.load(m.v(1), row, 1)};
    const NumberVariable sum(zero_of(builder, step.dtype, m.lanes));
    builder.for_range((m.column & -strip_width) + m.place, m.pitch, together * strip_width, [&](Value first) {
      const auto at = [&](int strip) { return first + strip * strip_width; };
      const auto guard = [&](int strip) { return strip > 0 ? at(strip) < m.pitch : Value(); };
      std::vector<Number> updated;
      for (int strip = 0; strip < together; ++strip) {
        const auto load = [&](const StepAccess::Row& from) { return m.load(from, at(strip), m.lanes, guard(strip)); };
        updated.push_back(caught_up(load(work), at_row, {load(m.v(step.copies)), load(m.w(1))}));
        sum.set(multiply_add(updated.back(), load(m.v(0)), sum.get()));
      }
      // The matrix is finite, so no NaN needs to be made canonical.
      for (int strip = 0; strip < together; ++strip)
        m.store(work, at(strip), per_part(math::never_nan, updated[strip]), guard(strip));
    });
    m.store(m.product(), row, per_part([&](Value part) { return m.fold(part); }, sum.get()), m.place == 0);
  }
};

/// Returns the copies as (count, copies, size, parts, pitch), padded with zeros.
Tensor plan_padded_parts(Plan& plan, const Tensor& copies) {
  const Shape& shape = copies.view.shape;
  const Strides& strides = copies.view.strides;
  const int64_t parts = is_complex(copies.dtype) ? 2 : 1;
  const int64_t pitch = round_up(shape[3], strip_width);
  Tensor work = plan.temporary({shape[0], shape[1], shape[2], parts, pitch}, part_dtype(copies.dtype));
  Tensor inside = work;
  inside.view.shape.back() = shape[3];
  if (pitch > shape[3]) plan_zeros(plan, work);
  const Strides of_parts{parts * strides[0], parts * strides[1], parts * strides[2], 1, parts * strides[3]};
  plan_copy(plan, inside, Tensor{copies.slot, work.dtype, {inside.view.shape, of_parts, parts * copies.view.offset}});
  return work;
}

/// The reflectors that the steps on one copy leave. Those of the last copy start one element later.
Reflectors reflectors_of(const Tensor& rows, const Tensor& taus, int64_t copy) {
  const Shape& shape = rows.view.shape;
  const Strides& strides = rows.view.strides;
  const int64_t skipped = copy == shape[1] - 1 ? 1 : 0;
  const int64_t size = shape[2] - skipped;
  return {{rows.slot, rows.dtype, {{shape[0], size, size}, {strides[0], 1, strides[2]}, copy * strides[1] + skipped}},
          {taus.slot, taus.dtype, {{shape[0], size}, {taus.view.strides[0], shape[1]}, copy}}};
}

}  // namespace

Band plan_band(Plan& plan, const Tensor& copies, bool keeps_reflectors) {
  // A CPU's group updates about this many elements.
  constexpr int64_t group_elements = 8192;
  const int64_t count = copies.view.shape[0];
  const auto sides = static_cast<int>(copies.view.shape[1]);
  const int64_t size = copies.view.shape[2];
  const int64_t pitch = round_up(size, strip_width);
  Band band{plan.temporary({count, 2, size}, part_dtype(copies.dtype))};
  const Tensor taus = plan.temporary({count, sides * size}, copies.dtype);
  Tensor reflectors;
  if (keeps_reflectors) {
    reflectors = plan.temporary({count, sides, size, pitch}, copies.dtype);
    plan_zeros(plan, reflectors);
    band.right = reflectors_of(reflectors, taus, sides - 1);
    if (sides == 2) band.left = reflectors_of(reflectors, taus, 0);
  }

  const Plan::Scope scope(plan);
  const Tensor work = plan_padded_parts(plan, copies);
  const Tensor vectors = plan.temporary({count, vector_rows, work.view.shape[3], pitch}, work.dtype);
  plan_zeros(plan, vectors);
  const bool has_thread_each = strip_lanes(plan.target) == 1;
  for (int64_t number = 0; number < sides * size; ++number) {
    const auto pass_step = [&](LaunchBuilder& launch) {
      return BandStep{
          copies.dtype,       sides, launch.write(work), launch.write(vectors), launch.pass(size), launch.pass(pitch),
          launch.pass(number)};
    };
    const int64_t rows = size - 1 - number / sides;
    const int64_t width = round_up(rows + 1, strip_width);
    LaunchBuilder reflect(plan, "reflect_row", count, count * width);
    if (!has_thread_each) reflect.group_size = 1;
    reflect.finish(ReflectRowKernel{pass_step(reflect), reflect.write(band.elements), reflect.write(taus),
                                    reflect.write(reflectors)});
    if (rows == 0) continue;
    const int64_t chunk = plan.target.is_gpu() ? 1 : ceil_div(group_elements, width);
    LaunchBuilder update(plan, "update_rows", ceil_div(count * rows, chunk), count * rows * width);
    update.group_size = has_thread_each ? strip_width : 1;
    update.finish(
        UpdateRowsKernel{pass_step(update), update.pass(rows), update.pass(count * rows), update.pass(chunk)});
  }
  return band;
}

}  // namespace isobit::ops::spectral
