#pragma once

#include "isobit/array.h"
#include "ops/fft/recipe.h"

namespace isobit::fft {

/// The numbers that a transform multiplies by, laid out as its recipe says. `dtype` is complex. The tables of recent
/// transforms are kept, until their device runs short of memory.
Array table_of(const Transform& transform, DType dtype, const Device& device);

}  // namespace isobit::fft
