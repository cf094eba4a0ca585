#pragma once

#include "isobit/sequences.h"

namespace isobit::bridge {

/// The result of `nn::embedding_bag`. A maximum is followed by the row that each element came from, or -1 for none.
std::vector<Array> embedding_bag_with_rows(const Array& weight, const Array& indices, const nn::BagOptions& options);

}  // namespace isobit::bridge
