#pragma once

#include <memory>
#include <vector>

#include "graph/node.h"

// Makes nodes. The callers have checked shapes, dtypes and devices.
namespace isobit::graph {

/// No node needs more pending ops than this. That bounds the memory of a loop that never evaluates, and the depth of
/// every recursion over the graph.
inline constexpr int most_pending_ops = 128;

Ref stored(std::shared_ptr<runtime::Buffer> buffer, int64_t offset, int64_t size, DType dtype, layout::View view,
           runtime::Device& device);
/// Row-major, and not yet written. It has a buffer even if it has no elements.
Ref allocate(const Shape& shape, DType dtype, runtime::Device& device);
Ref empty(const Shape& shape, DType dtype, runtime::Device& device);
/// For `varying`, see Scalar::varying. Such a constant is not complex.
Ref constant(const Shape& shape, DType dtype, PartBits bits, runtime::Device& device, int varying = -1);
/// The constant follows a number that varies. Errors name `op`.
Ref constant(std::string_view op, const Shape& shape, DType dtype, const Scalar& number, runtime::Device& device);
/// 0, 1, 2, ...
Ref positions(int64_t count, runtime::Device& device, DType dtype = int64);

/// The operands have one shape. If they are dense and walk alike, the op runs flat over their elements and the result
/// keeps their strides; otherwise it is row-major.
Ref apply(const math::ElementwiseOp& op, std::vector<Ref> operands, DType dtype);
/// The same values, row-major in a node of their own.
Ref row_major_copy(Ref x);
/// The view if it is row-major from the start of its node, and otherwise such a copy.
inline Ref packed(Ref x) { return x.view.is_row_major() && x.view.offset == 0 ? x : row_major_copy(std::move(x)); }
/// A pending copy of a view of a few elements of a large node, and any other view as it is. Unlike a view, the copy can
/// be evaluated so that the node is free to be updated in place, or released.
Ref picked(Ref x);
/// The view that `x` was picked from if that is stored and `x` is not, and otherwise `x`. Reading it needs no launch.
Ref unpicked(const Ref& x);
Ref cast(Ref x, DType dtype);

/// The operands have one shape; see Node::Kind::gather. The result has their checks, and then `checks`.
Ref gather(Ref offsets, Ref source, fusion::Offsets known, const Checks& checks);

/// Makes an axis of `size` elements, in which that of `x` begins at `start`. The border, which is not open, gives the
/// others. Neither axis is empty.
Ref shift(Ref x, Laying laying, int64_t size);
/// The parts have elements, one dtype, and shapes that differ along `axis` alone. Where a join that has a `name` is
/// stored, it is an Op of that name, which computes each part straight into its place.
Ref join(std::vector<Ref> parts, int axis, const char* name = nullptr);

/// No reduced axis is empty, and `shape` is that of the kept axes, perhaps with others of size 1.
Ref reduce(const math::Reduction& reduction, std::vector<Ref> fields, DType dtype, Extent extent, const Shape& shape);
/// The operands have one shape, of up to `max_rank` axes, whose last is not empty. They are widened to `dtype`.
/// The extent's axes are filled in here.
Ref matmul(Ref a, Ref b, DType dtype, Extent extent, std::shared_ptr<const fusion::Windows> windows = {});
/// The results have the dtype of the first field.
Ref scan(const math::Reduction& reduction, std::vector<Ref> fields, int axis);

}  // namespace isobit::graph
