#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "isobit/array.h"
#include "isobit/ordering.h"

// Layers and losses over sequences of different lengths. docs/sequences.md defines every result.
namespace isobit::nn {

/// One layer in one direction. The rows of the first four are the gates, in PyTorch's order.
struct RecurrentWeights {
  Array input;
  Array hidden;
  std::optional<Array> input_bias{};
  std::optional<Array> hidden_bias{};
  /// It maps an LSTM's hidden values to fewer.
  std::optional<Array> projection{};
};

struct RecurrentOptions {
  /// The state before the first step: (layers · directions, batch, size). By default it is zeros.
  std::optional<Array> hidden{};
  std::optional<Array> cell{};
  /// For padded sequences: the number of steps that each has.
  std::optional<Array> lengths{};
  /// For packed sequences, which are sorted longest first: how many have each step. The input is then (rows, features).
  std::optional<std::vector<std::int64_t>> batch_sizes{};
  /// Each layer has two sets of weights, and the second goes through the steps backwards.
  bool bidirectional = false;
  /// The probability that a value between two layers is dropped, and a random key for each layer but the last.
  double dropout = 0;
  std::optional<Array> dropout_key{};
  Ordering ordering = Ordering::tree;
};

struct Recurred {
  /// The last layer's hidden values at each step.
  Array output;
  /// The state after each sequence's last step. A GRU has no cell values.
  Array hidden;
  std::optional<Array> cell{};
};
/// `x` is (steps, batch, features).
Recurred lstm(const Array& x, const std::vector<RecurrentWeights>& weights, const RecurrentOptions& options = {});
Recurred gru(const Array& x, const std::vector<RecurrentWeights>& weights, const RecurrentOptions& options = {});

enum class BagMode : std::uint8_t { sum, mean, max };
struct BagOptions {
  /// Where each bag ends in `indices`, which then has one axis. Without them, its last axis is a bag.
  std::optional<Array> offsets{};
  BagMode mode = BagMode::sum;
  /// For a sum: a factor for each index.
  std::optional<Array> per_sample_weights{};
  /// An index with this value is left out of its bag.
  std::optional<std::int64_t> padding_index{};
};
/// Reduces each bag of rows of `weight`, in the order of its indices. An empty bag gives zeros.
Array embedding_bag(const Array& weight, const Array& indices, const BagOptions& options = {});

struct CtcOptions {
  /// How many steps, and how many labels, each sample has. By default it has all.
  std::optional<Array> input_lengths{};
  std::optional<Array> target_lengths{};
  std::int64_t blank = 0;
  /// A sample whose loss is infinite gets a loss and a gradient of zero.
  bool zero_infinity = false;
};
/// The connectionist temporal classification loss of each sample. `log_probs` is (steps, batch, classes), and `targets`
/// is (batch, labels).
Array ctc_loss(const Array& log_probs, const Array& targets, const CtcOptions& options = {});
/// From the gradient of each loss, that of the logits whose `log_softmax` is `log_probs`.
Array ctc_loss_backward(const Array& gradient, const Array& log_probs, const Array& targets,
                        const CtcOptions& options = {});

/// Element i is the log of the sum of the exponentials of the first i + 1.
Array logcumsumexp(const Array& x, std::int64_t axis = -1);

using Branch = std::function<std::vector<Array>()>;
/// The results of one branch or the other. It computes both, so it does not wait for the one element of `condition`.
std::vector<Array> cond(const Array& condition, const Branch& if_true, const Branch& if_false);

/// Gives `x` with values[i, j, ...] at the row-major position offset + i · strides[0] + j · strides[1] + ...
Array as_strided_scatter(const Array& x, const Array& values, const Strides& strides, std::int64_t offset = 0);

}  // namespace isobit::nn
