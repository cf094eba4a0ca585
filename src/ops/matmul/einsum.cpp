#include <algorithm>

#include "isobit/elementwise.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/matmul/matmul.h"
#include "ops/matmul/subscripts.h"

namespace isobit {
namespace {

using ops::has_label;
using ops::Labels;

Labels labels_where(Labels labels, const auto& is_wanted) {
  std::erase_if(labels, [&](char label) { return !is_wanted(label); });
  return labels;
}

struct LabelledArray {
  /// A view with an axis for each wanted label. That is a diagonal for a repeated one, and of size 1 for a missing one.
  Array arranged(const Labels& wanted) const {
    ops::check_shape("einsum", Shape(wanted.size(), 1));
    const layout::View& own = array.impl().view;
    layout::View view{Shape(wanted.size(), 1), Strides(wanted.size(), 0), own.offset};
    for (std::size_t axis = 0; axis < labels.size(); ++axis) {
      const std::size_t place = wanted.find(labels[axis]);
      view.shape[place] = own.shape[axis];
      view.strides[place] += own.strides[axis];
    }
    return ops::with_view(array, std::move(view));
  }

  Shape sizes_of(const Labels& wanted) const {
    Shape sizes;
    for (const char label : wanted) sizes.push_back(array.shape()[labels.find(label)]);
    return sizes;
  }

  /// Sums over the labels that are not `kept`, if there are any.
  LabelledArray summed_to(const Labels& kept, DType dtype) const {
    const Labels summed = labels_where(labels, [&](char label) { return !has_label(kept, label); });
    if (summed.empty()) return *this;
    const Axes all = layout::axes_in_order(length(labels));
    const Axes last(all.begin() + length(kept), all.end());
    const Array x = arranged(kept + summed);
    return {dtype == bool_ ? any(x, last) : sum(x, last, {.dtype = dtype}), kept};
  }

  Array array;
  Labels labels;
};

Shape end_to_end(std::initializer_list<Shape> parts) {
  Shape whole;
  for (const Shape& part : parts) whole.insert(whole.end(), part.begin(), part.end());
  ops::check_shape("einsum", whole);
  return whole;
}

LabelledArray multiplied_out(const LabelledArray& a, const LabelledArray& b, const Labels& kept, DType dtype) {
  const DType wide = promote(a.array.dtype(), dtype).value_or(a.array.dtype());
  return {astype(astype(a.arranged(kept), wide) * b.arranged(kept), dtype), kept};
}

LabelledArray contracted(const LabelledArray& a, const LabelledArray& b, const Labels& kept,
                         const ProductOptions& options) {
  const Labels summed = labels_where(a.labels, [&](char label) { return !has_label(kept, label); });
  if (summed.empty()) return multiplied_out(a, b, kept, options.dtype.value_or(a.array.dtype()));
  const Labels rows = labels_where(kept, [&](char label) { return !has_label(b.labels, label); });
  const Labels columns = labels_where(kept, [&](char label) { return !has_label(a.labels, label); });
  const Labels batch = labels_where(kept, [&](char label) { return !has_label(rows + columns, label); });
  const Shape depth = ops::broadcast_together("einsum", a.sizes_of(summed), b.sizes_of(summed));

  const auto matrices = [&](const LabelledArray& x, const Labels& own) {
    const Array whole =
        broadcast_to(x.arranged(batch + own + summed), end_to_end({x.sizes_of(batch), x.sizes_of(own), depth}));
    const Shape sides{layout::element_count(x.sizes_of(own)), layout::element_count(depth)};
    return reshape(whole, end_to_end({x.sizes_of(batch), sides}));
  };
  const Shape shape = end_to_end(
      {ops::broadcast_together("einsum", a.sizes_of(batch), b.sizes_of(batch)), a.sizes_of(rows), b.sizes_of(columns)});
  const Array product = matmul(matrices(a, rows), matrix_transpose(matrices(b, columns)), options);
  return {reshape(product, shape), batch + rows + columns};
}

}  // namespace

Array einsum(std::string_view subscripts, const std::vector<Array>& operands, const ProductOptions& options) {
  const ops::OneCall whole;
  auto [labels, wanted] = ops::Subscripts(subscripts, operands);
  std::vector<Array> arrays = ops::promoted("einsum", {operands.begin(), operands.end()});
  const ops::Multiplier checked("einsum", arrays[0], arrays[0], options);
  // Matrix units multiply only the operands' own dtype.
  const DType between =
      checked.order != nullptr ? checked.common : promote(checked.common, checked.result).value_or(checked.common);

  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Labels distinct = ops::labels_needed_later(labels, i, i, labels[i]);
    const LabelledArray diagonal{LabelledArray{arrays[i], labels[i]}.arranged(distinct), distinct};
    const DType dtype = arrays.size() == 1 && checked.order != nullptr ? widened(between) : between;
    const LabelledArray own = diagonal.summed_to(ops::labels_needed_later(labels, i, i, wanted), dtype);
    arrays[i] = own.array;
    labels[i] = own.labels;
  }
  while (arrays.size() > 1) {
    const auto [first, second] = ops::next_contraction(labels, wanted);
    const LabelledArray product =
        contracted({arrays[first], labels[first]}, {arrays[second], labels[second]},
                   ops::labels_needed_later(labels, first, second, wanted),
                   {.dtype = arrays.size() > 2 ? between : checked.result, .ordering = options.ordering});
    arrays[first] = product.array;
    labels[first] = product.labels;
    arrays.erase(arrays.begin() + static_cast<std::ptrdiff_t>(second));
    labels.erase(labels.begin() + static_cast<std::ptrdiff_t>(second));
  }
  return whole.finish(astype(LabelledArray{arrays[0], labels[0]}.arranged(wanted), checked.result));
}

}  // namespace isobit
