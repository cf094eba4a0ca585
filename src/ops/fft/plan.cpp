#include "ops/fft/plan.h"

#include <numeric>

#include "ops/fft/pass.h"

// A transform takes one pass if its lines fit on the chip. Otherwise each pass takes some of the piles, and the maps
// that need an element's position get launches of their own.
namespace isobit::fft {
namespace {

using ops::Tensor;

/// A tensor's lines along an axis. That axis keeps its place among the strides.
Lines lines_of(const Tensor& x, int axis, bool has_pairs, int64_t size) {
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

class TransformPlanner {
 public:
  TransformPlanner(ops::Plan& plan, const TransformOp& op, const Tensor& table, const Shape& shape)
      : plan_(plan), op_(op), recipe_(op.transform), table_(table), shape_(shape) {
    shape_[op.axis] = 1;
  }

  void plan(const Tensor& x, const Tensor& result) {
    const Transform& transform = op_.transform;
    const bool takes_pairs = transform.has_pairs() && !transform.is_inverse;
    Lines from = lines_of(x, op_.axis, takes_pairs, takes_pairs ? recipe_.complex_size : transform.input_size());
    const Lines to = lines_of(result, op_.axis, transform.has_pairs(), recipe_.outputs);
    if (const Pass whole = whole_pass(from, to); suits(whole)) return launch(whole);

    for (int core = 0; core < recipe_.cores(); ++core) {
      Maps before = recipe_.maps[core];
      if (needs_position(before) || from.stored < 2 * from.size)
        from = launch_maps(from, std::exchange(before, {}), spare(from, to));
      const Maps& after = recipe_.maps[core + 1];
      if (!needs_position(after) && to.size == recipe_.core_size) return launch_core(from, before, after, to);
      const Lines spectrum = spare(from, to);
      launch_core(from, before, {}, spectrum);
      from = spectrum;
    }
    launch_maps(from, recipe_.maps.back(), to);
  }

 private:
  static bool needs_position(const Maps& maps) { return std::ranges::any_of(maps, &Map::needs_position); }

  bool suits(const Pass& pass) const {
    return plan_.target.is_gpu() ? suits_gpu(pass, plan_.target) : suits_cpu(pass, plan_.target);
  }
  void launch(const Pass& pass) { plan_.target.is_gpu() ? plan_on_gpu(plan_, pass) : plan_on_cpu(plan_, pass); }

  /// Temporary lines for the core, other than those that are in use.
  Lines spare(const Lines& in_use, const Lines& also_in_use) {
    const auto is_free = [&](const Lines& lines) {
      return lines.slot != in_use.slot && lines.slot != also_in_use.slot;
    };
    if (const auto found = std::ranges::find_if(spares_, is_free); found != spares_.end()) return *found;
    Shape shape = shape_;
    shape[op_.axis] = recipe_.core_size;
    return spares_.emplace_back(lines_of(plan_.temporary(shape, table_.dtype), op_.axis, false, recipe_.core_size));
  }

  /// Joins the axes of the lines where it can. `frequencies` has a stride of 1 for the frequency's axis, and 0
  /// otherwise.
  Pass pass_over(Lines in, Lines out, Shape sizes, Strides frequencies) const {
    layout::merge_axes(sizes, std::array{&in.strides, &out.strides, &frequencies}, 0, length(sizes));
    if (sizes.empty()) {
      sizes = {1};
      in.strides = out.strides = frequencies = {0};
    }
    const auto found = static_cast<int>(std::ranges::find(frequencies, 1) - frequencies.begin());
    return {.in = in,
            .out = out,
            .sizes = sizes,
            .frequency_axis = found < length(sizes) ? found : -1,
            .table = table_,
            .scale = op_.scale};
  }
  Pass pass_over(const Lines& in, const Lines& out) const {
    return pass_over(in, out, shape_, Strides(shape_.size(), 0));
  }

  void add_steps(Pass& pass, int first, int last, int64_t size, const Maps& before) const {
    int64_t span = 1;
    for (int i = first; i < last; span *= recipe_.piles[i++])
      pass.steps.push_back({size, recipe_.piles[i], span, recipe_.table.roots[i], i == first ? before : Maps()});
  }

  Pass whole_pass(const Lines& from, const Lines& to) const {
    Pass pass = pass_over(from, to);
    for (int core = 0; core < recipe_.cores(); ++core)
      add_steps(pass, 0, length(recipe_.piles), recipe_.core_size, recipe_.maps[core]);
    if (std::ranges::any_of(recipe_.maps.back(), &Map::reads_elsewhere)) {
      pass.steps.push_back({.size = recipe_.outputs, .maps = recipe_.maps.back()});
    } else {
      pass.last_maps = recipe_.maps.back();
    }
    return pass;
  }

  Lines launch_maps(const Lines& from, const Maps& maps, const Lines& to) {
    Pass pass = pass_over(from, to);
    pass.last_maps = maps;
    plan_maps(plan_, pass);
    return to;
  }

  int64_t product(int first, int last) const {
    return std::reduce(recipe_.piles.begin() + first, recipe_.piles.begin() + last, int64_t{1}, std::multiplies());
  }

  /// The pass for these piles. Its lines are those of the tensors, for each earlier transform's frequency and for each
  /// transform that it makes.
  Pass partial_pass(Lines in, Lines out, int first, int last, const Maps& before) const {
    const int64_t span = product(0, first);
    const int64_t size = product(first, last);
    const int64_t transforms = recipe_.core_size / span / size;
    Shape sizes = shape_;
    Strides frequencies(sizes.size(), 0);
    const auto split = [&](Shape& list, int64_t of_transforms, int64_t of_frequencies) {
      list[op_.axis] = of_frequencies;
      list.insert(list.begin() + op_.axis, of_transforms);
    };
    split(sizes, transforms, span);
    split(frequencies, 0, 1);
    split(in.strides, in.step * span, in.step);
    split(out.strides, out.step * span * size, out.step);
    in.step *= span * transforms;
    out.step *= span;
    in.size = out.size = size;
    in.stored = out.stored = 2 * size;
    Pass pass = pass_over(in, out, sizes, frequencies);
    pass.span = span;
    add_steps(pass, first, last, size, before);
    return pass;
  }

  /// The piles at which passes end: the fewest passes that suit the device, with the largest as small as it can be.
  std::vector<int> pass_ends(const Lines& from, const Lines& to) const {
    const int count = length(recipe_.piles);
    struct Choice {
      std::vector<int> ends;
      int64_t largest = 0;
    };
    std::vector<Choice> best(count + 1);
    for (int last = 1; last <= count; ++last) {
      for (int first = last - 1; first >= 0; --first) {
        if (first < last - 1 && !suits(partial_pass(from, to, first, last, {}))) break;
        Choice choice{best[first].ends, std::max(best[first].largest, product(first, last))};
        choice.ends.push_back(last);
        const auto cost = [](const Choice& of) { return std::pair(of.ends.size(), of.largest); };
        if (best[last].ends.empty() || cost(choice) < cost(best[last])) best[last] = choice;
      }
    }
    return best.back().ends;
  }

  void launch_core(Lines from, Maps before, const Maps& after, const Lines& to) {
    const std::vector<int> ends = pass_ends(from, to);
    // The last pass writes the places that it reads, so it can work in the result. The others need two buffers.
    const bool ends_in_place = to.form != Lines::Form::real && from.slot != to.slot;
    for (int i = 0; i < length(ends); ++i) {
      const int left = length(ends) - 1 - i;
      const bool is_in_result = left == 0 || (ends_in_place && left % 2 == 1);
      const Lines next = is_in_result ? to : spare(from, to);
      Pass pass = partial_pass(from, next, i == 0 ? 0 : ends[i - 1], ends[i], std::exchange(before, {}));
      if (left == 0) pass.last_maps = after;
      launch(pass);
      from = next;
    }
  }

  ops::Plan& plan_;
  const TransformOp& op_;
  Recipe recipe_;
  Tensor table_;
  /// The shape of the tensors, with 1 along the transform's axis.
  Shape shape_;
  std::vector<Lines> spares_;
};

}  // namespace

void TransformOp::operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const {
  TransformPlanner(plan, *this, operands[1], results[0].view.shape).plan(operands[0], results[0]);
}

}  // namespace isobit::fft
