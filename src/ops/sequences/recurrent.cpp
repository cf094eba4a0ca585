#include <algorithm>
#include <numeric>

#include "isobit/manipulation.h"
#include "isobit/products.h"
#include "isobit/random.h"
#include "isobit/sequences.h"
#include "ops/array/one_call.h"
#include "ops/sequences/lengths.h"

namespace isobit::nn {
namespace {

/// The hidden values of a batch, and for an LSTM also its cell values.
using RecurrentState = std::vector<Array>;

Array gate_of(const Array& x, int number, int gates) {
  const int64_t size = x.dim(1) / gates;
  return x[{Slice{}, Slice{number * size, (number + 1) * size}}];
}

RecurrentState lstm_step(const Array& of_input, const Array& of_hidden, const RecurrentState& state) {
  const auto gate = [&](int number) { return gate_of(of_hidden, number, 4) + gate_of(of_input, number, 4); };
  const Array cell = sigmoid(gate(1)) * state[1] + sigmoid(gate(0)) * tanh(gate(2));
  return {sigmoid(gate(3)) * tanh(cell), cell};
}

RecurrentState gru_step(const Array& of_input, const Array& of_hidden, const RecurrentState& state) {
  const auto gate = [&](int number) { return sigmoid(gate_of(of_hidden, number, 3) + gate_of(of_input, number, 3)); };
  const Array fresh = tanh(gate_of(of_input, 2, 3) + gate_of(of_hidden, 2, 3) * gate(0));
  return {(state[0] - fresh) * gate(1) + fresh};
}

struct RecurrentCell {
  const char* op;
  int gates;
  bool has_cell_values;
  RecurrentState (*step)(const Array& of_input, const Array& of_hidden, const RecurrentState& state);
};

/// One call. It holds the steps' rows one after another, whether the sequences are padded or packed.
class Recurrence {
 public:
  Recurrence(const RecurrentCell& cell, const Array& x, const std::vector<RecurrentWeights>& weights,
             const RecurrentOptions& options)
      : cell_(cell),
        op_(cell.op),
        x_(x),
        weights_(weights),
        options_(options),
        directions_(options.bidirectional ? 2 : 1) {
    require<TypeError>(is_float(x.dtype()), "{}: the input is {}; give real floats", op_, x.dtype());
    count_rows();
    check_weights();
    check_dropout();
    if (options.lengths)
      lengths_ = expand_dims(ops::checked_lengths(op_, "lengths", options.lengths, x, x.dim(0)), {1});
  }

  Recurred run() const {
    const RecurrentState firsts = first_state();
    std::vector<std::vector<Array>> lasts(firsts.size());
    Array rows = options_.batch_sizes ? x_ : reshape(x_, {x_.dim(0) * x_.dim(1), x_.dim(2)});
    for (int layer = 0; layer < layers(); ++layer) {
      if (layer > 0 && options_.dropout > 0) rows = dropped(rows, (*options_.dropout_key)[layer - 1]);
      std::vector<Array> outputs;
      for (int set = layer * directions_; set < (layer + 1) * directions_; ++set) {
        RecurrentState state;
        for (const Array& each : firsts) state.push_back(each[set]);
        outputs.push_back(pass(rows, weights_[set], set % directions_ == 1, state));
        for (int part = 0; part < length(state); ++part) lasts[part].push_back(state[part]);
      }
      rows = directions_ == 2 ? concat(outputs, 1) : outputs[0];
    }
    return {options_.batch_sizes ? rows : reshape(rows, {x_.dim(0), x_.dim(1), rows.dim(1)}), stack(lasts[0]),
            cell_.has_cell_values ? std::optional(stack(lasts[1])) : std::nullopt};
  }

 private:
  int layers() const { return length(weights_) / directions_; }
  int64_t cell_size() const { return weights_[0].hidden.dim(0) / cell_.gates; }
  int64_t hidden_size() const { return weights_[0].hidden.dim(1); }

  void count_rows() {
    require(x_.ndim() == (options_.batch_sizes ? 2 : 3),
            "{}: the input has the shape {}; give (steps, batch, features), or (rows, features) with batch_sizes", op_,
            x_.shape());
    sizes_ = options_.batch_sizes ? *options_.batch_sizes : std::vector(x_.dim(0), x_.dim(1));
    require(!sizes_.empty(), "{}: an input of shape {} has no steps; give at least one", op_, x_.shape());
    if (!options_.batch_sizes) return;
    require(!options_.lengths, "{}: lengths are for padded sequences, and batch_sizes for packed ones; give one", op_);
    require(std::ranges::is_sorted(sizes_, std::greater()) && sizes_.back() > 0 && sizes_[0] <= x_.dim(0),
            "{}: batch_sizes goes up, or lies outside 1 to {}; pack the sequences longest first", op_, x_.dim(0));
    const int64_t total = std::accumulate(sizes_.begin(), sizes_.end(), int64_t{0});
    require(total == x_.dim(0), "{}: batch_sizes sums to {}, and the input has {} rows; give a row for each", op_,
            total, x_.dim(0));
  }

  void check_array(const std::string& role, const std::optional<Array>& given, const Shape& shape) const {
    if (!given) return;
    require(given->shape() == shape, "{}: {} has the shape {}; beside an input of {}, give it {}", op_, role,
            given->shape(), x_.shape(), shape);
    require<TypeError>(given->dtype() == x_.dtype(), "{}: {} is {} and the input {}; cast one", op_, role,
                       given->dtype(), x_.dtype());
    ops::check_same_device(op_, given->device(), x_.device());
  }

  void check_weights() const {
    require(!weights_.empty() && length(weights_) % directions_ == 0,
            "{}: there are {} sets of weights; give {} for each layer", op_, weights_.size(), directions_);
    const Shape& first = weights_[0].hidden.shape();
    require(first.size() == 2 && first[0] % cell_.gates == 0,
            "{}: the hidden weight has the shape {}; give it ({} * size, size)", op_, first, cell_.gates);
    for (int set = 0; set < length(weights_); ++set) {
      const RecurrentWeights& each = weights_[set];
      const auto role = [&](const char* name) { return fmt::format("the {} of set {}", name, set); };
      require(cell_.has_cell_values || !each.projection, "{}: only an LSTM has a projection; leave it out", op_);
      check_array(role("input weight"), each.input,
                  {first[0], set < directions_ ? x_.dim(-1) : directions_ * hidden_size()});
      check_array(role("hidden weight"), each.hidden, first);
      if (!each.projection) check_array(role("hidden weight"), each.hidden, {first[0], cell_size()});
      check_array(role("input bias"), each.input_bias, {first[0]});
      check_array(role("hidden bias"), each.hidden_bias, {first[0]});
      check_array(role("projection"), each.projection, {hidden_size(), cell_size()});
    }
  }

  void check_dropout() const {
    require(options_.dropout >= 0 && options_.dropout <= 1, "{}: dropout is {}; give a probability from 0 to 1", op_,
            options_.dropout);
    require(options_.dropout == 0 || layers() == 1 ||
                (options_.dropout_key && options_.dropout_key->shape() == Shape{layers() - 1}),
            "{}: dropout needs a key for each layer but the last; pass dropout_key=random.split(key, {})", op_,
            layers() - 1);
  }

  RecurrentState first_state() const {
    require(cell_.has_cell_values || !options_.cell, "{}: only an LSTM has cell values; leave them out", op_);
    const auto part = [&](const char* role, const std::optional<Array>& given, int64_t size) {
      const Shape shape{length(weights_), sizes_[0], size};
      check_array(role, given, shape);
      return given ? *given : zeros(shape, {x_.dtype(), x_.device()});
    };
    RecurrentState state{part("hidden", options_.hidden, hidden_size())};
    if (cell_.has_cell_values) state.push_back(part("cell", options_.cell, cell_size()));
    return state;
  }

  /// The bias meets the float32 sums of 16-bit floats, so that the result rounds once.
  Array linear(const Array& x, const Array& weight, const std::optional<Array>& bias) const {
    const DType wide = widened(x.dtype());
    const Array sums = matmul(x, matrix_transpose(weight), {wide, options_.ordering});
    return astype(bias ? sums + astype(*bias, wide) : sums, x.dtype());
  }

  /// The draw is that of `bernoulli` in docs/pytorch.md.
  Array dropped(const Array& x, const Array& key) const {
    const double p = options_.dropout;
    const DType wide = widened(x.dtype());
    const random::Draw draw{.device = x.device()};
    const Array u = p < 0x1p-12 && wide == float32
                        ? (astype(random::bits(key, x.shape(), draw), float32) + 0.5) * 0x1p-32
                        : random::uniform(key, x.shape(), {wide, draw.device});
    return astype(astype(x, wide) * astype(u >= p, wide) * (p == 1 ? 0 : 1 / (1 - p)), x.dtype());
  }

  /// Moves on the sequences that have this step, which in a packed batch are the first, and gives their output.
  Array advance(int64_t step, const Array& of_input, const RecurrentWeights& weights, RecurrentState& state) const {
    const int64_t size = sizes_[step];
    RecurrentState own;
    for (const Array& each : state) own.push_back(each[{Slice{.stop = size}}]);
    own = cell_.step(of_input, linear(own[0], weights.hidden, weights.hidden_bias), own);
    if (weights.projection) own[0] = linear(own[0], *weights.projection, {});
    for (int part = 0; part < length(state); ++part) {
      if (lengths_) {
        state[part] = where(*lengths_ > step, own[part], state[part]);
      } else {
        state[part] = size == sizes_[0] ? own[part] : concat({own[part], state[part][{Slice{.start = size}}]});
      }
    }
    return lengths_ ? where(*lengths_ > step, own[0], 0) : own[0];
  }

  /// One layer in one direction.
  Array pass(const Array& rows, const RecurrentWeights& weights, bool is_reversed, RecurrentState& state) const {
    const Array of_input = linear(rows, weights.input, weights.input_bias);
    const int64_t steps = std::ssize(sizes_);
    std::vector<Array> outputs;
    int64_t done = 0;
    for (int64_t number = 0; number < steps; ++number) {
      const int64_t step = is_reversed ? steps - 1 - number : number;
      const int64_t start = is_reversed ? rows.dim(0) - done - sizes_[step] : done;
      outputs.push_back(advance(step, of_input[{Slice{start, start + sizes_[step]}}], weights, state));
      done += sizes_[step];
    }
    if (is_reversed) std::ranges::reverse(outputs);
    return concat(outputs);
  }

  RecurrentCell cell_;
  const char* op_;
  const Array& x_;
  const std::vector<RecurrentWeights>& weights_;
  const RecurrentOptions& options_;
  int directions_;
  /// The number of rows of each step.
  std::vector<int64_t> sizes_;
  std::optional<Array> lengths_;
};

Recurred recur(const RecurrentCell& cell, const Array& x, const std::vector<RecurrentWeights>& weights,
               const RecurrentOptions& options) {
  const ops::OneCall whole;
  const Recurred all = Recurrence(cell, x, weights, options).run();
  return {whole.finish(all.output), whole.finish(all.hidden),
          all.cell ? std::optional(whole.finish(*all.cell)) : std::nullopt};
}

}  // namespace

Recurred lstm(const Array& x, const std::vector<RecurrentWeights>& weights, const RecurrentOptions& options) {
  return recur({"lstm", 4, true, lstm_step}, x, weights, options);
}

Recurred gru(const Array& x, const std::vector<RecurrentWeights>& weights, const RecurrentOptions& options) {
  return recur({"gru", 3, false, gru_step}, x, weights, options);
}

}  // namespace isobit::nn
