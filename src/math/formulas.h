#pragma once

#include "ir/formula.h"
#include "isobit/small_vector.h"
#include "math/reductions.h"

// The ops as formulas, built by the same code that builds them into kernels. A complex number takes two inputs or
// outputs. Each thread keeps the formulas that it has asked for, and gets null for code that is no formula.
namespace isobit::math {

/// Of one to three operands.
using OperandDtypes = SmallVector<DType>;

ir::Formula* formula_of(const ElementwiseOp& op, const OperandDtypes& operands, DType result);
/// Its inputs are the left fields and then the right ones. `leaves` has the dtypes that make up the fields.
ir::Formula* combining_formula(const Reduction& reduction, const OperandDtypes& leaves);
ir::Formula* projecting_formula(const Reduction& reduction, const OperandDtypes& leaves, DType result);

}  // namespace isobit::math
