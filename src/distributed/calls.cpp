#include <bit>

#include "block/chains.h"
#include "bridge/sharded.h"
#include "distributed/exchange.h"
#include "isobit/elementwise.h"
#include "isobit/manipulation.h"
#include "ops/matmul/matmul.h"
#include "ops/reduce/reducing.h"

namespace isobit {
namespace {

using distributed::Shard;

/// Describes an array, with a star for the axis that is cut: "float32 (3, *, 5)".
std::string outline(const Array& x, int cut_axis) {
  std::string sizes;
  for (int axis = 0; axis < x.ndim(); ++axis)
    sizes += (axis > 0 ? ", " : "") + (axis == cut_axis ? "*" : std::to_string(x.dim(axis)));
  return fmt::format("{} ({})", x.dtype(), sizes);
}

void require_tree(std::string_view op, Ordering ordering) {
  require(ordering == Ordering::tree, "{}: only the ordering 'tree' can be split among ranks; leave ordering out", op);
}

Shard reduction(std::string_view op, const Array& x, const ReducedAxes& axes, const ReduceOptions& options,
                bool is_mean) {
  require_tree(op, options.ordering);
  const DType dtype = (is_mean ? ops::inexact_dtype : ops::total_dtype)(op, x, options.dtype);
  const uint64_t reduced = axes.listed ? ops::checked_axes(op, *axes.listed, x.ndim()) : low_bits(x.ndim());
  require(reduced != 0, "{}: no axis of the shape {} is reduced, so none joins the shards; add one of size 1", op,
          x.shape());

  Axes order;
  Axes summed;
  Shape rows;
  Shape shape;
  int64_t count = 1;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const bool is_reduced = (reduced >> axis & 1) != 0;
    (is_reduced ? summed : order).push_back(axis);
    if (is_reduced) count *= x.dim(axis);
    if (!is_reduced) rows.push_back(x.dim(axis));
    if (!is_reduced || options.keepdims) shape.push_back(is_reduced ? 1 : x.dim(axis));
  }
  order.insert(order.end(), summed.begin(), summed.end());
  rows.push_back(count);
  const Array leaves = reshape(permute_dims(x, order), rows);

  return {
      .call = fmt::format("the {} of {} over the axes {}, as {} {}", is_mean ? "mean" : "sum",
                          outline(x, std::countr_zero(reduced)), summed, dtype, shape),
      .length = count,
      .leaf = 1,
      .sum =
          [=](int64_t start, int64_t stop) {
            const ops::OneCall whole;
            const Array block = ops::accumulated(leaves[{ellipsis, Slice{start, stop}}], dtype);
            return whole.finish(sum(block, -1, {.dtype = block.dtype()}));
          },
      .finish = [=](const Array& total,
                    int64_t all) { return reshape(astype(is_mean ? ops::divided(total, all) : total, dtype), shape); }};
}

Shard product(const Array& a, const Array& b, const ProductOptions& options) {
  require_tree("mpi.matmul", options.ordering);
  // It stays pending, and only checks the operands.
  const DType dtype = [&] {
    const ops::OneCall unlaunched;
    return ops::matmul_accumulators(a, b, options).result;
  }();
  const int depth_axis = std::max(b.ndim() - 2, 0);
  return {
      .call = fmt::format("the product of {} and {}, as {}", outline(a, a.ndim() - 1), outline(b, depth_axis), dtype),
      .length = a.dim(-1),
      .leaf = block::matmul_run,
      .sum =
          [=](int64_t start, int64_t stop) {
            std::vector<Index> rows(depth_axis, Slice{});
            rows.emplace_back(Slice{start, stop});
            return stack(ops::matmul_accumulators(a[{ellipsis, Slice{start, stop}}], b[rows], options).parts);
          },
      .finish = [=](const Array& total,
                    int64_t /*all*/) { return ops::MatmulAccumulators{unstack(total), dtype}.finish(); }};
}

}  // namespace

Array detail::sharded_sum(Link& link, const Array& shard, const ReducedAxes& axes, const ReduceOptions& options) {
  return distributed::add_up("mpi.sum", link, [&] { return reduction("mpi.sum", shard, axes, options, false); });
}

Array detail::sharded_mean(Link& link, const Array& shard, const ReducedAxes& axes, const ReduceOptions& options) {
  return distributed::add_up("mpi.mean", link, [&] { return reduction("mpi.mean", shard, axes, options, true); });
}

Array detail::sharded_matmul(Link& link, const Array& a, const Array& b, const ProductOptions& options) {
  return distributed::add_up("mpi.matmul", link, [&] { return product(a, b, options); });
}

void bridge::refuse_sharded(detail::Link& link, const std::string& reason) {
  struct Refusal : Error {
    using Error::Error;
  };
  try {
    distributed::add_up("mpi", link, [&]() -> Shard { throw Refusal(reason); });
  } catch (const Refusal&) {  // NOLINT(bugprone-empty-catch): the caller has an error of its own
  }
}

}  // namespace isobit
