#include <algorithm>

#include "lang/small/elements.h"

// Making small arrays, rearranging them, and the elementwise ops.
namespace isobit::lang {
namespace {

/// The elements at a view of their row-major positions.
SmallArray gather_elements(const SmallArray& x, const layout::View& view) {
  require_small("broadcast", view.shape);
  std::vector<Value> elements;
  for (int64_t number = 0; number < view.size(); ++number) {
    const Shape at = layout::unravel(number, view.shape);
    int64_t position = view.offset;
    for (int axis = 0; axis < view.rank(); ++axis) position += at[axis] * view.strides[axis];
    elements.push_back(x.elements()[position]);
  }
  return {view.shape, std::move(elements)};
}

void require_matrices(std::string_view op, const SmallArray& x) {
  require(x.ndim() >= 2, "{}: takes a matrix, not the shape {}", op, x.shape());
}

}  // namespace

void require_small(std::string_view op, const Shape& shape) {
  int64_t size = 1;
  for (const int64_t each : shape) {
    require(each > 0, "{}: a small array in a kernel has at least one element, but the shape is {}", op, shape);
    require(each <= SmallArray::most_elements / size,
            "{}: a kernel computes on at most {} elements at once, but the shape is {}; loop over the elements", op,
            SmallArray::most_elements, shape);
    size *= each;
  }
}

std::vector<Value> promoted_elements(std::vector<Value> values) {
  const auto type_of = [](const Value& x) { return std::tuple(x.dtype(), x.is_weak(), is_provisional(x)); };
  Value model = values[0];
  for (const Value& x : values) {
    require<TypeError>(x.shape().empty(), "a small array holds numbers, not a tile of {}; use the tile functions",
                       x.shape());
    if (type_of(x) != type_of(model)) model = where(true, model, x);
  }
  for (Value& x : values) {
    if (type_of(x) != type_of(model)) x = model.is_weak() ? where(true, x, model) : cast_like(x, model);
  }
  return values;
}

SmallArray map_elements(const SmallArray& x, const std::function<Value(const Value&)>& function) {
  std::vector<Value> results = x.elements();
  for (Value& each : results) each = function(each);
  return {x.shape(), std::move(results)};
}

SmallArray settled_elements(const SmallArray& x) { return map_elements(x, settled); }

SmallArray::SmallArray(Shape shape, std::vector<Value> elements) : shape_(std::move(shape)) {
  require_small("SmallArray", shape_);
  require(length(elements) == layout::element_count(shape_), "SmallArray: {} elements do not fill the shape {}",
          elements.size(), shape_);
  elements_ = promoted_elements(std::move(elements));
}

SmallArray::SmallArray(std::initializer_list<SmallArray> rows) : SmallArray(stack(rows)) {}

SmallArray SmallArray::full(const Shape& shape, const Value& value, DType dtype) {
  note_array(dtype);
  return broadcast_to(astype(value, dtype), shape);
}

SmallArray SmallArray::eye(int64_t side, DType dtype) {
  require_small("eye", {side, side});
  std::vector<Value> elements = full({side, side}, 0, dtype).elements();
  for (int64_t i = 0; i < side; ++i) elements[i * side + i] = astype(Value(1), dtype);
  return {{side, side}, std::move(elements)};
}

Value SmallArray::item() const {
  require<IndexError>(elements_.size() == 1,
                      "item: the shape {} is not that of one number; give an index for each axis", shape_);
  return elements_[0];
}

Value pick(const std::vector<Value>& choices, const Value& index) {
  if (const std::optional<int64_t> known = literal_integer(index)) return choices[*known];
  Value chosen = index.shape().empty() ? choices[0] : tile::broadcast_to(choices[0], index.shape());
  for (int number = 1; number < length(choices); ++number) {
    if (id_of(choices[number]) != id_of(chosen)) chosen = weak_where(index == number, choices[number], chosen);
  }
  return chosen;
}

SmallArray SmallArray::operator[](const Value& index) const {
  require<IndexError>(ndim() > 0, "index: a small array has more indices than axes");
  const Value row = checked_index(shape_, 0, index);
  const int64_t width = length(elements_) / shape_[0];
  std::vector<Value> picked;
  picked.reserve(width);
  for (int64_t column = 0; column < width; ++column)
    picked.push_back(pick(gather_elements(*this, {{shape_[0]}, {width}, column}).elements(), row));
  return {Shape(shape_.begin() + 1, shape_.end()), std::move(picked)};
}

template <class>
SmallArray broadcast_to(const SmallArray& x, const Shape& shape) {
  require(layout::broadcast_shapes(x.shape(), shape) == shape,
          "the shape {} does not broadcast to {}; from the right, sizes must be equal or 1", x.shape(), shape);
  require_small("broadcast_to", shape);
  return x.shape() == shape ? x : gather_elements(x, layout::broadcast(layout::View::row_major(x.shape()), shape));
}
template SmallArray broadcast_to(const SmallArray&, const Shape&);

SmallArray apply_to_elements(std::string_view op, const std::vector<SmallArray>& operands) {
  Shape shape;
  for (const SmallArray& operand : operands) {
    const std::optional<Shape> both = layout::broadcast_shapes(shape, operand.shape());
    if (!both)
      fail("{}: the shapes {} and {} do not broadcast; from the right, sizes must be equal or 1", op, shape,
           operand.shape());
    shape = *both;
  }
  require_small(op, shape);
  std::vector<std::vector<Value>> each(layout::element_count(shape));
  for (const SmallArray& operand : operands) {
    const SmallArray whole = broadcast_to(operand, shape);
    for (int i = 0; i < length(each); ++i) each[i].push_back(whole.elements()[i]);
  }
  std::vector<Value> results;
  results.reserve(each.size());
  for (const std::vector<Value>& own : each) results.push_back(lang::apply(op, own));
  return {shape, std::move(results)};
}

SmallArray SmallArray::as(DType dtype) const {
  return map_elements(*this, [&](const Value& each) { return astype(each, dtype); });
}

template <class>
SmallArray permute_dims(const SmallArray& x, const Axes& axes) {
  Axes order;
  for (const int64_t axis : axes) order.push_back(layout::checked_axis("permute_dims", axis, x.ndim()));
  require(std::ranges::is_permutation(order, layout::axes_in_order(x.ndim())),
          "permute_dims: {} does not list each axis of the shape {} once", axes, x.shape());
  return gather_elements(
      x, {layout::permuted(x.shape(), order), layout::permuted(layout::row_major_strides(x.shape()), order)});
}
template SmallArray permute_dims(const SmallArray&, const Axes&);

SmallArray matrix_transpose(const SmallArray& x) {
  require_matrices("matrix_transpose", x);
  Axes axes = layout::axes_in_order(x.ndim());
  std::swap(axes[x.ndim() - 2], axes.back());
  return permute_dims(x, axes);
}

SmallArray diagonal(const SmallArray& x) {
  require_matrices("diagonal", x);
  layout::View view = layout::View::row_major(x.shape());
  const int rows = x.ndim() - 2;
  view.shape[rows] = std::min(view.shape[rows], view.shape.back());
  view.strides[rows] += 1;
  view.shape.pop_back();
  view.strides.pop_back();
  return gather_elements(x, view);
}

template <class>
SmallArray concat(const std::vector<SmallArray>& arrays, int64_t axis) {
  require(!arrays.empty(), "concat: takes at least one array");
  Shape shape = arrays[0].shape();
  const int own = layout::checked_axis("concat", axis, length(shape));
  shape[own] = 0;
  for (const SmallArray& x : arrays) {
    Shape others = x.shape();
    if (own < x.ndim()) others[own] = shape[own];
    require(others == shape, "concat: the shapes {} and {} differ outside axis {}", arrays[0].shape(), x.shape(), axis);
    shape[own] += x.shape()[own];
  }
  const int64_t runs = layout::element_count(Shape(shape.begin(), shape.begin() + own));
  std::vector<Value> elements;
  for (int64_t run = 0; run < runs; ++run) {
    for (const SmallArray& x : arrays) {
      const int64_t width = length(x.elements()) / runs;
      std::copy_n(x.elements().begin() + run * width, width, std::back_inserter(elements));
    }
  }
  require_small("concat", shape);
  return {shape, std::move(elements)};
}
template SmallArray concat(const std::vector<SmallArray>&, int64_t);

SmallArray stack(const std::vector<SmallArray>& arrays, int64_t axis) {
  require(!arrays.empty(), "stack: takes at least one array");
  const int own = layout::checked_axis("stack", axis, arrays[0].ndim() + 1);
  Shape shape = arrays[0].shape();
  shape.insert(shape.begin() + own, 1);
  std::vector<SmallArray> slices;
  for (const SmallArray& x : arrays) {
    require(x.shape() == arrays[0].shape(), "stack: takes arrays of one shape, not {} and {}", arrays[0].shape(),
            x.shape());
    slices.emplace_back(shape, x.elements());
  }
  return concat(slices, own);
}

SmallVariable::SmallVariable(const SmallArray& initial, const std::string& name) : shape_(initial.shape()) {
  for (const Value& element : initial.elements()) elements_.emplace_back(element, name);
}

SmallArray SmallVariable::get() const { return {shape_, std::vector<Value>(elements_.begin(), elements_.end())}; }

SmallVariable& SmallVariable::operator=(const SmallArray& value) {
  const SmallArray whole = broadcast_to(value, shape_);
  for (int i = 0; i < length(elements_); ++i) elements_[i] = whole.elements()[i];
  return *this;
}

SmallVariable& SmallVariable::update(std::string_view op, const SmallArray& value) {
  const SmallArray whole = broadcast_to(value, shape_);
  for (int i = 0; i < length(elements_); ++i) elements_[i].update(op, whole.elements()[i]);
  return *this;
}

}  // namespace isobit::lang
