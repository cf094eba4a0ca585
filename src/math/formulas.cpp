#include "math/formulas.h"

#include <map>
#include <utility>

#include "base/threads.h"

namespace isobit::math {
namespace {

/// Gives a formula its inputs, in order.
class FormulaInputs {
 public:
  explicit FormulaInputs(ir::Builder& builder) : builder_(builder) {}

  Number number(DType dtype) {
    const Value real = part(dtype);
    return {real, is_complex(dtype) ? part(dtype) : Value()};
  }

  Fields fields(const OperandDtypes& leaves) {
    Fields all;
    for (const DType dtype : leaves) {
      all.push_back(part(dtype));
      if (is_complex(dtype)) all.push_back(part(dtype));
    }
    return all;
  }

 private:
  // Code for one lane could leave out what keeps lanes apart.
  Value part(DType dtype) { return ir::splat(builder_.argument({count_++}, part_dtype(dtype)), 2); }

  ir::Builder& builder_;
  int count_ = 0;
};

Fields parts_in(const Number& x) { return x.is_complex() ? Fields{x.real, x.imag} : Fields{x.real}; }

/// Each caller passes its own type of `build`, and so has its own table.
ir::Formula* remembered_formula(const void* owner, const OperandDtypes& operands, DType result, const auto& build) {
  thread_local std::map<std::pair<uint64_t, uint64_t>, std::optional<ir::Formula>> known;
  uint64_t dtypes = static_cast<uint64_t>(result) + 1;
  for (const DType dtype : operands) dtypes = dtypes << 8 | static_cast<uint64_t>(dtype);
  const std::pair key(std::bit_cast<uint64_t>(owner), dtypes);
  auto found = known.find(key);
  if (found == known.end()) {
    require_stack();
    ir::Builder builder({"formula"});
    FormulaInputs inputs(builder);
    std::vector<ir::Id> outputs;
    for (const Value output : build(inputs)) outputs.push_back(output.id());
    found = known.emplace(key, ir::Formula::of(builder.finish(), outputs)).first;
  }
  std::optional<ir::Formula>& formula = found->second;
  return formula ? &*formula : nullptr;
}

}  // namespace

ir::Formula* formula_of(const ElementwiseOp& op, const OperandDtypes& operands, DType result) {
  return remembered_formula(&op, operands, result, [&](FormulaInputs& inputs) {
    std::vector<Number> numbers;
    for (const DType dtype : operands) numbers.push_back(inputs.number(dtype));
    return parts_in(apply(op, numbers, result));
  });
}

ir::Formula* combining_formula(const Reduction& reduction, const OperandDtypes& leaves) {
  return remembered_formula(&reduction, leaves, bool_, [&](FormulaInputs& inputs) {
    const Fields left = inputs.fields(leaves);
    return reduction.combine(left, inputs.fields(leaves));
  });
}

ir::Formula* projecting_formula(const Reduction& reduction, const OperandDtypes& leaves, DType result) {
  return remembered_formula(&reduction, leaves, result, [&](FormulaInputs& inputs) {
    return parts_in(cast(reduction.project(inputs.fields(leaves)), result));
  });
}

}  // namespace isobit::math
