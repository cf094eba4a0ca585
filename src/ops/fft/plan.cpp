#include "ops/fft/plan.h"

#include <optional>

#include "ops/fft/pass.h"

// One pass takes as many axes as fit on the chip together.
namespace isobit::fft {
namespace {

using ops::Tensor;
using AxisTransforms = std::span<const AxisTransform>;

Shape shape_after(AxisTransforms axes, Shape shape) {
  for (const AxisTransform& each : axes) shape[each.axis] = each.transform.output_size();
  return shape;
}

/// Axes [first, last] of a tensor as its axis `last`, if one stride walks them.
std::optional<Tensor> flattened(Tensor x, int first, int last) {
  auto& [shape, strides, offset] = x.view;
  for (int axis = last - 1; axis >= first; --axis) {
    if (shape[axis] > 1 && strides[axis] != strides[last] * shape[last]) return {};
    shape[last] *= std::exchange(shape[axis], 1);
  }
  return x;
}

/// Adds the steps for one axis of the lines' block. Its last maps stay in `last_maps`, for whatever follows.
void add_axis(Pass& pass, const Recipe& recipe, Step::Block block, bool is_alone) {
  for (int core = 0; core < recipe.cores(); ++core) {
    Maps before = std::exchange(pass.last_maps, {});
    before.insert(before.end(), recipe.maps[core].begin(), recipe.maps[core].end());
    pass.add_piles(recipe, 0, length(recipe.piles), recipe.core_size, before, block);
    block.middle = recipe.core_size;
  }
  pass.last_maps = recipe.maps.back();
  pass.last_maps.back().table = length(pass.scales) - 1;
  // Only where a line is one sequence do the last stores know their positions in it.
  const bool needs_step = is_alone ? std::ranges::any_of(pass.last_maps, &Map::reads_elsewhere)
                                   : needs_position(pass.last_maps) || recipe.outputs != recipe.core_size;
  if (!needs_step) return;
  pass.steps.push_back({.size = recipe.outputs,
                        .table = length(pass.tables) - 1,
                        .maps = std::exchange(pass.last_maps, {}),
                        .block = block});
}

/// Several axes need to be one block in memory, with no padding, and with the real one innermost.
std::optional<Pass> one_pass(AxisTransforms axes, graph::Tensors tables, const Tensor& x, const Tensor& result) {
  const auto [outermost, innermost] = std::ranges::minmax(axes, {}, &AxisTransform::axis);
  const int first = outermost.axis;
  const int last = innermost.axis;
  const auto is_in_block = [&](const AxisTransform& each) {
    return x.view.shape[each.axis] == each.transform.input_size() && (!each.transform.is_real || each.axis == last);
  };
  const std::optional<Tensor> from = flattened(x, first, last);
  const std::optional<Tensor> to = flattened(result, first, last);
  if (axes.size() > 1 && (!from || !to || last - first >= length(axes) || !std::ranges::all_of(axes, is_in_block)))
    return {};

  // The block's shape, in complex elements or pairs.
  Shape shape(last - first + 1, 0);
  for (const AxisTransform& each : axes) shape[each.axis - first] = Recipe(each.transform).inputs;
  const bool has_pairs = innermost.transform.has_pairs();
  const Lines in =
      lines_of(from.value_or(x), last, Recipe(innermost.transform).takes_pairs, layout::element_count(shape));
  Shape sizes = to.value_or(result).view.shape;
  const int64_t written = std::exchange(sizes[last], 1) / (has_pairs && !is_complex(result.dtype) ? 2 : 1);
  Pass pass(in, lines_of(to.value_or(result), last, has_pairs, written), sizes);
  for (int i = 0; i < length(axes); ++i) {
    const Recipe recipe(axes[i].transform);
    auto* const own = shape.begin() + (axes[i].axis - first);
    pass.tables.push_back(tables[i]);
    pass.scales.push_back(axes[i].scale);
    const Step::Block block{layout::element_count(Shape(shape.begin(), own)), *own,
                            layout::element_count(Shape(own + 1, shape.end()))};
    add_axis(pass, recipe, block, axes.size() == 1);
    *own = recipe.outputs;
  }
  return pass;
}

}  // namespace

void TransformOp::operator()(runtime::Plan& plan, graph::Tensors operands, graph::Tensors results) const {
  Tensor x = operands[0];
  for (std::size_t done = 0; done < axes.size();) {
    // A complex result is worked on in place as soon as it has its shape, and so is a temporary.
    const auto place_after = [&](std::size_t count) {
      const Shape shape = shape_after(std::span(axes).subspan(done, count), x.view.shape);
      if (done + count == axes.size() || (is_complex(results[0].dtype) && shape == results[0].view.shape))
        return results[0];
      return done > 0 && shape == x.view.shape ? x : Tensor{-1, operands[1].dtype, layout::View::row_major(shape)};
    };
    std::size_t count = axes.size() - done;
    const auto pass_to = [&](const Tensor& to) {
      return one_pass(std::span(axes).subspan(done, count), operands.subspan(1 + done), x, to);
    };
    const auto is_one_pass = [&] {
      const std::optional<Pass> pass = pass_to(place_after(count));
      return pass && suits(*pass, plan.target);
    };
    while (count > 1 && !is_one_pass()) --count;
    Tensor next = place_after(count);
    if (!next.exists()) next = plan.temporary(next.view.shape, next.dtype);
    if (const std::optional<Pass> pass = pass_to(next); pass && suits(*pass, plan.target)) {
      plan_pass(plan, *pass);
    } else {
      plan_long_lines(plan, axes[done], operands[1 + done], x, next);
    }
    x = next;
    done += count;
  }
}

}  // namespace isobit::fft
