#include "ops/fft/pass.h"

namespace isobit::fft {
namespace {

Port port_of(ops::LaunchBuilder& launch, const Lines& lines, bool writes, int64_t line_count) {
  const bool is_contiguous = lines.form == Lines::Form::real || lines.to_imag == 1;
  return {.memory = launch.use(lines.slot, lines.dtype, writes, line_count * lines.stored / 2 * lines.parts()),
          .form = lines.form,
          .size = lines.size,
          .runs_along = lines.runs_along(),
          .is_dense = is_contiguous && lines.step == lines.parts(),
          .is_dense_across = is_contiguous && lines.strides.back() == lines.parts(),
          .is_padded = lines.stored < 2 * lines.size,
          .offset = launch.pass(lines.offset),
          .strides = launch.pass_each(lines.strides),
          .step = launch.pass(lines.step),
          .to_imag = launch.pass(lines.to_imag),
          .stored = launch.pass(lines.stored)};
}

/// Both guards, of which the second is a bool.
Value both(Value guard, Value condition) {
  if (!guard.exists() || !condition.exists()) return guard.exists() ? guard : condition;
  return guard.dtype() == bool_ ? guard & condition : select(condition, guard, 0);
}

/// Applies a pass's maps, and has no steps.
struct MapsKernel {
  PassKernel pass;
  /// Where the lines' own axis goes among their others, so that neighbouring threads write neighbouring elements.
  int place;

  static constexpr int cpu_chunk = 4096;

  void build(ops::KernelBuilder& builder) const {
    std::vector<Value> sizes = builder.arguments(pass.sizes, pass.index);
    sizes.insert(sizes.begin() + place, builder.integer(pass.out.size, pass.index));
    const Arithmetic arithmetic = pass.arithmetic(builder, 0);
    const auto visit = [&](std::vector<Value> indices) {
      const Position at{indices[place]};
      indices.erase(indices.begin() + place);
      const Line source(builder, pass.in, indices, {});
      const Reader read = arithmetic.through(pass.last_maps, [&](const Position& from) { return source.load(from); });
      Line(builder, pass.out, indices, {}).store(at, read(at));
    };
    if (!builder.is_gpu()) {
      return block::for_each_vector(sizes, builder.integer(cpu_chunk, pass.index), 0, 1,
                                    [&](const block::Site& site) { visit(site.at); });
    }
    const std::vector<Value> indices = block::unravel({}, block::thread_iterations(builder, 1, pass.index)[0], sizes);
    builder.if_then(indices[0] < sizes[0], [&] { visit(indices); });
  }
};

}  // namespace

Lines lines_of(const ops::Tensor& x, int axis, bool has_pairs, int64_t size) {
  const int parts = is_complex(x.dtype) ? 2 : 1;
  Lines lines{.slot = x.slot,
              .dtype = part_dtype(x.dtype),
              .form = is_complex(x.dtype) ? Lines::Form::aligned : Lines::Form::real,
              .offset = x.view.offset * parts,
              .strides = x.view.strides,
              .step = x.view.strides[axis] * parts,
              .to_imag = 1,
              .size = size,
              .stored = 2 * x.view.shape[axis]};
  for (int i = 0; i < x.view.rank(); ++i) lines.strides[i] *= i == axis || x.view.shape[i] == 1 ? 0 : parts;
  if (is_complex(x.dtype) || !has_pairs) return lines;
  lines.to_imag = lines.step;
  lines.step *= 2;
  lines.stored /= 2;
  const auto is_even = [](int64_t number) { return number % 2 == 0; };
  const bool is_aligned = lines.to_imag == 1 && is_even(lines.offset) && is_even(lines.stored) &&
                          std::ranges::all_of(lines.strides, is_even);
  lines.form = is_aligned ? Lines::Form::aligned : Lines::Form::apart;
  return lines;
}

Pass::Pass(Lines from, Lines to, Shape line_sizes, Strides frequencies)
    : in(std::move(from)), out(std::move(to)), sizes(std::move(line_sizes)) {
  frequencies.resize(sizes.size(), 0);
  layout::merge_axes(sizes, std::array{&in.strides, &out.strides, &frequencies}, 0, length(sizes));
  if (const auto* found = std::ranges::find(frequencies, 1); found != frequencies.end())
    frequency_axis = static_cast<int>(found - frequencies.begin());
  if (!sizes.empty()) return;
  sizes = {1};
  in.strides = out.strides = {0};
}

void Pass::add_piles(const Recipe& recipe, int first, int last, int64_t size, Maps before, Step::Block block) {
  int64_t own_span = 1;
  for (int i = first; i < last; own_span *= recipe.piles[i++]) {
    steps.push_back(
        {size, recipe.piles[i], own_span, length(tables) - 1, recipe.table.roots[i], std::exchange(before, {}), block});
    block.middle = size;
  }
}

int64_t Pass::longest() const {
  int64_t most = std::max(in.size, out.size);
  for (const Step& step : steps) most = std::max(most, step.elements());
  return most;
}

Line::Line(ir::Builder& builder, const Port& port, std::span<const Value> indices, Value guard, int lanes)
    : builder_(builder), port_(port), start_(builder.argument(port.offset)), guard_(guard), lanes_(lanes) {
  const std::vector<Value> strides = builder.arguments(port.strides);
  for (int axis = 0; axis < length(strides); ++axis) start_ = start_ + convert(indices[axis], int64) * strides[axis];
}

bool Line::moves_both_parts() const {
  return port_.form == Lines::Form::aligned && (lanes_ == 1 || port_.is_dense_across);
}

ir::Address Line::address_of(const Position& at, int part, Value guard) const {
  const Value step = port_.is_dense ? start_.like(port_.parts()) : builder_.argument(port_.step);
  ir::Address address{port_.memory, start_ + convert(at.base, int64) * step + step * at.shift};
  if (part == 1) address.index = address.index + builder_.argument(port_.to_imag);
  if (lanes_ > 1 && (!port_.is_dense_across || port_.form == Lines::Form::apart))
    address.stride = builder_.arguments(port_.strides).back();
  address.guard = both(guard_, guard);
  if (port_.is_padded)
    address.guard = both(address.guard, 2 * at.value() + part < builder_.argument(port_.stored, at.base.dtype()));
  // The helpers for interleaved numbers count whole numbers.
  if (moves_both_parts() && lanes_ > 1) address.index = address.index >> 1;
  address.hints.aligned = moves_both_parts() && lanes_ == 1;
  return address;
}

Number Line::load(const Position& at) const {
  if (!moves_both_parts()) {
    const Value real = builder_.load(address_of(at, 0, {}), lanes_);
    return {real, port_.form == Lines::Form::real ? real.like(0) : builder_.load(address_of(at, 1, {}), lanes_)};
  }
  if (lanes_ > 1) return block::load_interleaved(builder_, address_of(at, 0, {}), lanes_);
  const Value parts = builder_.load(address_of(at, 0, {}), 2);
  return {extract(parts, 0), extract(parts, 1)};
}

void Line::store(const Position& at, const Number& value, Value guard) const {
  // Otherwise every step before a copy would make its NaNs canonical.
  const Number result = math::per_part(ir::canonical, value);
  const ir::Address address = address_of(at, 0, guard);
  if (!moves_both_parts()) {
    builder_.store(address, result.real);
    if (port_.form != Lines::Form::real) builder_.store(address_of(at, 1, guard), result.imag);
  } else if (lanes_ > 1) {
    block::store_interleaved(builder_, address, result);
  } else {
    builder_.store(address, pack(std::array{result.real, result.imag}));
  }
}

PassKernel kernel_of(ops::LaunchBuilder& launch, const Pass& pass) {
  int64_t largest = pass.line_count() * pass.longest();
  std::vector<int> tables;
  for (const ops::Tensor& table : pass.tables) {
    tables.push_back(launch.read(table));
    largest = std::max(largest, table.size());
  }
  return {.in = port_of(launch, pass.in, false, pass.line_count()),
          .out = port_of(launch, pass.out, true, pass.line_count()),
          .sizes = launch.pass_each(pass.sizes),
          .index = ops::counting_dtype(4 * largest),
          .span = pass.span,
          .frequency_axis = pass.frequency_axis,
          .steps = pass.steps,
          .last_maps = pass.last_maps,
          .tables = tables,
          .part = part_dtype(pass.dtype()),
          .scales = launch.pass_each(pass.scales)};
}

void plan_maps(ops::Plan& plan, const Pass& pass) {
  const int64_t elements = pass.line_count() * pass.out.size;
  ops::LaunchBuilder launch(plan, "fft_map", ops::groups_for(elements, MapsKernel::cpu_chunk, plan.target), elements);
  const auto is_outer = [&](int64_t stride) { return stride == 0 || stride >= pass.out.step; };
  launch.finish(
      MapsKernel{kernel_of(launch, pass), static_cast<int>(std::ranges::count_if(pass.out.strides, is_outer))});
}

}  // namespace isobit::fft
