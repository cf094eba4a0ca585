#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "isobit/array.h"

namespace isobit::math {
struct ElementwiseOp;
}

// Short cuts for a Python loop that takes an element or a short row at a time, and so spends its time on calls.
namespace isobit::bridge {

/// These two do `detail::apply`, for a caller that looks its op up once.
const math::ElementwiseOp& find_op(std::string_view name);
Array apply(const math::ElementwiseOp& op, std::span<const Operand> operands);
/// The result of +, -, *, / or a comparison, if both operands are known elements that need no cast.
std::optional<Array> fold_elements(const math::ElementwiseOp& op, const Array& a, const Array& b);

/// `x[at]`, if `at` has an index in range for each axis, and the element is known.
std::optional<Array> read_element(const Array& x, std::span<const std::int64_t> at);
/// Whether indexing has read it so.
bool is_read_element(const Array& x);
/// `x.item()`, if that would not wait.
std::optional<Scalar> item_at_once(const Array& x);

/// Does `x = x.at(indices).set(values)` at the call and in place, if that is quick and nothing could tell. Otherwise it
/// returns false, and `x` is as it was. It never waits, and no other thread may copy `x` meanwhile.
bool store_at_once(Array& x, const std::vector<Index>& indices, const Operand& values);
/// The same, for one element.
bool store_element(Array& x, std::span<const std::int64_t> at, const Operand& value);

/// Whether `x` is pending behind so many small stores that it should be evaluated, to let later ones be made at once.
bool awaits_small_stores(const Array& x);

}  // namespace isobit::bridge
