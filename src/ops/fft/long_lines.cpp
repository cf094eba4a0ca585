#include <numeric>

#include "ops/fft/pass.h"
#include "ops/fft/plan.h"

// Each pass takes some of the piles, and the maps that need an element's position get launches of their own.
namespace isobit::fft {
namespace {

class LongLines {
 public:
  LongLines(ops::Plan& plan, const AxisTransform& of_axis, ops::Tensor table, Shape shape)
      : plan_(plan), op_(of_axis), recipe_(of_axis.transform), table_(std::move(table)), shape_(std::move(shape)) {
    shape_[op_.axis] = 1;
  }

  void plan(const ops::Tensor& x, const ops::Tensor& result) {
    Lines from = lines_of(x, op_.axis, recipe_.takes_pairs, recipe_.inputs);
    const Lines to = lines_of(result, op_.axis, op_.transform.has_pairs(), recipe_.outputs);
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

  Pass pass_over(const Lines& in, const Lines& out, const Shape& sizes, const Strides& frequencies = {}) const {
    Pass pass(in, out, sizes, frequencies);
    pass.tables = {table_};
    pass.scales = {op_.scale};
    return pass;
  }

  Lines launch_maps(const Lines& from, const Maps& maps, const Lines& to) {
    Pass pass = pass_over(from, to, shape_);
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
    pass.add_piles(recipe_, first, last, size, before);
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
        if (first < last - 1 && !suits(partial_pass(from, to, first, last, {}), plan_.target)) break;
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
      plan_pass(plan_, pass);
      from = next;
    }
  }

  ops::Plan& plan_;
  AxisTransform op_;
  Recipe recipe_;
  ops::Tensor table_;
  /// The shape of the tensors, with 1 along the transform's axis.
  Shape shape_;
  std::vector<Lines> spares_;
};

}  // namespace

void plan_long_lines(ops::Plan& plan, const AxisTransform& of_axis, const ops::Tensor& table, const ops::Tensor& x,
                     const ops::Tensor& result) {
  LongLines(plan, of_axis, table, result.view.shape).plan(x, result);
}

}  // namespace isobit::fft
