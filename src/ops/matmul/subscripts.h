#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "isobit/array.h"

namespace isobit::ops {

/// A label for each axis. It is a letter, or for an axis under an ellipsis its place there from the right, from 1.
using Labels = std::string;

inline bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// The subscripts of an einsum, checked against its operands, with the ellipses and the result spelled out.
struct Subscripts {
  Subscripts(std::string_view text, const std::vector<Array>& arrays);

  std::vector<Labels> operands;
  Labels result;
};

/// The distinct labels of these terms that the result or any other term has, in the order in which they appear.
Labels labels_needed_later(std::span<const Labels> terms, std::size_t first, std::size_t second, const Labels& result);

/// The two terms to contract next. Only letters count, so neither a size nor a batch under an ellipsis has a say.
std::pair<std::size_t, std::size_t> next_contraction(std::span<const Labels> terms, const Labels& result);

}  // namespace isobit::ops
