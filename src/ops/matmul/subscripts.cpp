#include "ops/matmul/subscripts.h"

#include <algorithm>
#include <limits>
#include <map>

#include "ops/arguments.h"

namespace isobit::ops {
namespace {

constexpr std::string_view ellipsis_mark = "...";
static_assert(max_rank < 'A', "the labels under an ellipsis must not be letters");

bool is_subscript(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }

int count_letters(std::string_view labels) { return static_cast<int>(std::ranges::count_if(labels, is_subscript)); }

/// The labels of one operand or of the result, with `hidden` axes in the place of its ellipsis.
Labels spelled_out(std::string_view text, std::string_view term, int hidden) {
  Labels labels(term);
  const std::size_t at = labels.find(ellipsis_mark);
  if (at != Labels::npos) labels.erase(at, ellipsis_mark.size());
  require(std::ranges::all_of(labels, is_subscript),
          "einsum: cannot read '{}' in '{}'; write a letter for each axis, and at most one '...'", term, text);
  for (int place = 1; at != Labels::npos && place <= hidden; ++place) labels.insert(at, 1, static_cast<char>(place));
  return labels;
}

std::string label_in_words(char label) {
  return is_subscript(label) ? fmt::format("'{}'", label) : "an axis under '...'";
}

/// Sizes of 1 broadcast between operands, but not along a diagonal.
void check_label_sizes(std::string_view text, const std::vector<Labels>& terms, const std::vector<Array>& arrays) {
  std::map<char, int64_t> sizes;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Shape& shape = arrays[i].shape();
    for (std::size_t axis = 0; axis < terms[i].size(); ++axis) {
      const char label = terms[i][axis];
      require(shape[terms[i].find(label)] == shape[axis],
              "einsum: '{}' takes a diagonal of the shape {}, whose axes for '{}' differ; slice them to one size", text,
              shape, label);
      int64_t& size = sizes.try_emplace(label, 1).first->second;
      require(size == 1 || shape[axis] == 1 || size == shape[axis],
              "einsum: in '{}', {} has the sizes {} and {}; they must be equal, or one must be 1", text,
              label_in_words(label), size, shape[axis]);
      if (size == 1) size = shape[axis];
    }
  }
}

/// The ellipsis, and then the letters that appear once, capitals first.
std::string implicit_result(std::string_view operands) {
  std::string letters;
  for (const char label : operands) {
    if (is_subscript(label) && operands.find(label) == operands.rfind(label)) letters += label;
  }
  std::ranges::sort(letters);
  return std::string(ellipsis_mark) + letters;
}

}  // namespace

Subscripts::Subscripts(std::string_view text, const std::vector<Array>& arrays) {
  std::string unspaced(text);
  std::erase(unspaced, ' ');
  const std::size_t arrow = unspaced.find("->");
  const std::string_view left = std::string_view(unspaced).substr(0, arrow);
  const auto count = static_cast<std::size_t>(std::ranges::count(left, ',')) + 1;
  require(count == arrays.size(), "einsum: '{}' is for {} operands, and there are {}; pass an array for each", text,
          count, arrays.size());

  int most_hidden = 0;
  std::size_t start = 0;
  for (const Array& x : arrays) {
    const std::string_view term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const int hidden = x.ndim() - count_letters(term);
    operands.push_back(spelled_out(text, term, hidden));
    require(length(operands.back()) == x.ndim(),
            "einsum: '{}' in '{}' does not fit the shape {}; write a letter for each axis, or '...' for several", term,
            text, x.shape());
    most_hidden = std::max(most_hidden, hidden);
  }
  check_label_sizes(text, operands, arrays);

  const std::string right = arrow == std::string::npos ? implicit_result(left) : unspaced.substr(arrow + 2);
  result = spelled_out(text, right, most_hidden);
  require(length(result) - count_letters(result) == most_hidden,
          "einsum: the result of '{}' has no place for the axes under '...'; write '...' there too", text);
  for (const char label : result) {
    require(result.find(label) == result.rfind(label) && (!is_subscript(label) || left.find(label) != Labels::npos),
            "einsum: the result of '{}' repeats '{}', or no operand has it; write the operands' letters, each once",
            text, label);
  }
}

Labels labels_needed_later(std::span<const Labels> terms, std::size_t first, std::size_t second, const Labels& result) {
  Labels needed;
  for (const char label : terms[first] + terms[second]) {
    bool is_needed = has_label(result, label);
    for (std::size_t i = 0; i < terms.size() && !is_needed; ++i)
      is_needed = i != first && i != second && has_label(terms[i], label);
    if (is_needed && !has_label(needed, label)) needed += label;
  }
  return needed;
}

std::pair<std::size_t, std::size_t> next_contraction(std::span<const Labels> terms, const Labels& result) {
  std::pair<std::size_t, std::size_t> best{0, 1};
  int least_growth = std::numeric_limits<int>::max();
  for (std::size_t first = 0; first < terms.size(); ++first) {
    for (std::size_t second = first + 1; second < terms.size(); ++second) {
      const int growth = count_letters(labels_needed_later(terms, first, second, result)) -
                         std::max(count_letters(terms[first]), count_letters(terms[second]));
      if (growth >= least_growth) continue;
      least_growth = growth;
      best = {first, second};
    }
  }
  return best;
}

}  // namespace isobit::ops
