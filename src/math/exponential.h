#pragma once

#include "ir/builder.h"

// The exponential family, in float32.
namespace isobit::math {

using ir::Value;

Value exp(Value x);
Value log(Value x);
Value sigmoid(Value x);
Value tanh(Value x);

}  // namespace isobit::math
