#pragma once

#include "isobit/creation.h"
#include "isobit/sharing.h"
#include "ops/array/one_call.h"

// The ops that the bindings need besides the public ones. Each error names `op`.
namespace isobit::bridge {

struct ElementwiseInfo {
  const char* name;
  int arity;
  const char* summary;
};
std::vector<ElementwiseInfo> elementwise_ops();

/// The dtype that arrays of these dtypes and these numbers promote to.
DType common_dtype(std::string_view op, std::span<const DType> dtypes, std::span<const Scalar> scalars);
/// Finishes `x op= y` with its result, which must have the shape and dtype of `x`.
Array& assign_in_place(std::string_view op, Array& x, Array result);

/// Refuses an index with too many entries. The bindings call it before they convert the entries.
void check_index_count(const char* op, std::size_t count);
/// Does `take_along_axis` with no check, for indices that cannot be out of range, such as those of `argsort`.
Array take_in_range(const Array& x, const Array& indices, std::int64_t axis);
/// A view of an array of one axis, which is checked to lie within that array.
Array strided(const Array& flat, const Shape& shape, const Strides& strides, std::int64_t offset);

/// Like `share`, but for a reader on another stream.
SharedMemory share_with(const std::optional<Stream>& reader, Array& x, bool may_copy);
/// Does several `copy_to`s on one device. They all read before any of them writes, and they can share kernels.
void copy_each(const std::vector<std::pair<Array, Operand>>& copies);

}  // namespace isobit::bridge
