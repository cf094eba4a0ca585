#pragma once

#include "isobit/linalg_error.h"
#include "lang/small/elements.h"

// What the factorisations of small matrices share.
namespace isobit::lang {

using Column = std::vector<Value>;
using Columns = std::vector<Column>;

/// The columns of a matrix. A vector is one column.
inline Columns columns_of(const SmallArray& x) {
  Columns columns(x.ndim() == 2 ? x.shape()[1] : 1);
  for (int i = 0; i < length(x.elements()); ++i) columns[i % length(columns)].push_back(x.elements()[i]);
  return columns;
}

inline SmallArray matrix_of(const Columns& columns) {
  std::vector<Value> elements;
  for (int i = 0; i < length(columns[0]); ++i) {
    for (const Column& column : columns) elements.push_back(column[i]);
  }
  return {Shape{length(columns[0]), length(columns)}, std::move(elements)};
}

/// The float32 or float64 that a factorisation computes in. If its operands are provisional, so are its results.
class WorkingFloat {
 public:
  WorkingFloat(std::string_view op, const SmallArray& a, const SmallArray& b)
      : model_(as_inexact(promoted_elements({a.elements()[0], b.elements()[0]})[0])) {
    require<TypeError>(dtype() == float32 || dtype() == float64,
                       "{}: in a kernel, it takes float32 or float64, not {}; cast with astype", op, dtype());
    require<linalg::LinAlgError>(a.ndim() == 2 && a.shape()[0] == a.shape()[1],
                                 "{}: in a kernel, it takes one square matrix, not the shape {}", op, a.shape());
  }

  DType dtype() const { return model_.dtype(); }
  Columns columns(const SmallArray& x) const { return columns_of(astype(x, dtype())); }
  Columns identity(int side) const {
    Columns columns(side, Column(side, astype(Value(0), dtype())));
    for (int i = 0; i < side; ++i) columns[i][i] = astype(Value(1), dtype());
    return columns;
  }
  SmallArray result(const SmallArray& x) const {
    return map_elements(x, [&](const Value& each) { return cast_like(each, model_); });
  }

 private:
  Value model_;
};

}  // namespace isobit::lang
