#include "ops/attention/kernel.h"

#include <cmath>

#include "block/folds.h"
#include "math/number.h"
#include "math/real/functions.h"

// A group takes some queries of one head, and goes through the keys twice, a run at a time: first for the maximum, and
// then for the sums. It keeps the scores of the first runs in between, and computes the others again.
namespace isobit::ops {
namespace {

using block::divide;
using block::divide_up;
using block::Fields;
using block::matmul_run;
using block::OperandPairs;

constexpr int fan = AttentionForm::fan;

class AttentionBody {
 public:
  AttentionBody(KernelBuilder& builder, const AttentionKernel& kernel)
      : builder_(builder),
        form_(kernel.form),
        order_(form_.order),
        dtype_(widened(order_.dtype)),
        pitch_(form_.pitch(builder.is_gpu())) {
    read_arguments(kernel);
    const auto scratch = [&](int size) {
      return builder_.declare({.space = builder.is_gpu() ? ir::Memory::Space::shared : ir::Memory::Space::local,
                               .dtype = dtype_,
                               .size = size,
                               .is_dynamic = !builder.is_gpu()});
    };
    queries_ = scratch(form_.head_size * form_.rows);
    scores_ = scratch(form_.kept_runs * matmul_run * pitch_);
    partial_ = scratch(fan * form_.rows);
    per_row_ = scratch(form_.rows);
  }

  void build() {
    builder_.leave_room_for(form_.rows > 8 ? 3 : 2);
    load_queries();
    const Value runs = divide_up(count_of(number(form_.rows - 1)), matmul_run);
    const Value lowest = real(-HUGE_VAL, fold_lanes());
    share(number(form_.rows), fold_lanes(), [&](Value row, Value /*turn*/) { put(per_row_, row, lowest); });
    builder_.barrier();
    builder_.for_range(0, runs, 1, [&](Value back) {
      const Value run = runs - 1 - back;
      score(run);
      fold(run, lowest, ir::max, [&](Value row, Value /*turn*/, Value top) {
        put(per_row_, row, max(get(per_row_, row, fold_lanes()), top));
      });
      builder_.barrier();
    });

    const int block = form_.value_rows * value_width();
    const int most_blocks = form_.rows * form_.value_size / block;
    const block::RunPartials sums(builder_, dtype_, turns(form_.rows / fold_lanes()) * fold_lanes(), form_.levels);
    const block::RunPartials outputs(builder_, dtype_, turns(most_blocks) * block,
                                     order_.unit != nullptr ? 0 : form_.levels, !builder_.is_gpu());
    builder_.for_range(0, runs, 1, [&](Value run) {
      score(run, run >= form_.kept_runs);
      exponentiate(run);
      fold(run, lowest.like(0), ir::operator+,
           [&](Value /*row*/, Value turn, Value sum) { sums.push(run, runs, turn * fold_lanes(), {sum}); });
      for_each_block([&](Value row, Value column, Value turn) {
        const block::FieldsVariable weighted(
            outputs.start(run, turn * block, Fields(block / form_.value_lanes, real(0, form_.value_lanes))));
        weigh(weighted, run, row, column);
        outputs.push(run, runs, turn * block, weighted.get());
      });
      builder_.barrier();
    });

    share(number(form_.rows), fold_lanes(),
          [&](Value row, Value turn) { put(per_row_, row, sums.total(turn * fold_lanes(), fold_lanes())); });
    builder_.barrier();
    for_each_block([&](Value row, Value column, Value turn) {
      builder_.for_range(0, number(block), form_.value_lanes, [&](Value place) {
        const auto [down, along] = divide(place, value_width());
        finish(outputs.total(turn * block + place, form_.value_lanes), row + down, column + along);
      });
    });
  }

 private:
  struct HeadMatrix {
    int memory = 0;
    Value origin;
    Value stride;

    Value index(Value position, Value along) const {
      return origin + convert(position, int64) * stride + convert(along, int64);
    }
  };

  void read_arguments(const AttentionKernel& kernel) {
    const auto number_of = [&](Argument which) { return builder_.argument(which); };
    const Value heads = number_of(kernel.sizes.heads);
    const Value key_count = number_of(kernel.sizes.keys);
    query_count_ = builder_.argument(kernel.sizes.queries, int32);
    head_size_ = builder_.argument(kernel.sizes.head_size, int32);
    value_size_ = builder_.argument(kernel.sizes.value_size, int32);
    scale_ = builder_.argument(kernel.scale, dtype_);

    // Under a causal mask the last queries take longest, so they start first.
    const Value tiles = convert(divide_up(query_count_, form_.rows), int64);
    const auto [back, matrix] = divide(builder_.group(), number_of(kernel.sizes.matrices));
    const auto [sequence, head] = divide(matrix, heads);
    first_row_ = convert(tiles - 1 - back, int32) * form_.rows;
    const auto operand = [&, sequence = sequence](const AttentionKernel::Heads& given, Value own_head) {
      const Value origin = number_of(given.offset) + sequence * number_of(given.sequence_stride);
      return HeadMatrix{given.memory, origin + own_head * number_of(given.head_stride),
                        number_of(given.position_stride)};
    };
    const Value key_head = divide(head, number_of(kernel.sizes.heads_per_key)).first;
    q_ = operand(kernel.q, head);
    k_ = operand(kernel.k, key_head);
    v_ = operand(kernel.v, key_head);

    const auto bound = [&, sequence = sequence](const AttentionKernel::Bound& given, ir::Input least) {
      Value position = number_of(given.offset);
      if (given.memory >= 0) position = builder_.load({given.memory, position + sequence * number_of(given.stride)});
      return convert(min(max(position, least), key_count), int32);
    };
    const Value start = bound(kernel.key_start, 0);
    for (HeadMatrix* keyed : {&k_, &v_}) keyed->origin = keyed->index(start, number(0));
    key_count_ = bound(kernel.key_stop, 0) - start;
    first_count_ = bound(kernel.query_start, -convert(query_count_, int64)) - start + 1;

    out_.memory = kernel.out;
    out_.stride = heads * convert(value_size_, int64);
    out_.origin = sequence * convert(query_count_, int64) * out_.stride + head * convert(value_size_, int64);
  }

  Value number(int constant) const { return builder_.integer(constant, int32); }
  Value real(double constant, int lanes) const { return builder_.constant({dtype_, lanes}, constant); }
  /// A GPU's threads take a query each.
  int fold_lanes() const { return builder_.is_gpu() ? 1 : form_.lanes; }
  int value_width() const { return form_.value_vectors * form_.value_lanes; }
  int turns(int items) const { return static_cast<int>(ceil_div(items, builder_.threads())); }

  Value wide(Value index) const { return builder_.is_gpu() ? index : convert(index, int64); }
  Value get(int memory, Value index, int lanes, int further = 0) const {
    return builder_.load({.memory = memory, .index = wide(index) + further, .hints = {.aligned = true}}, lanes);
  }
  void put(int memory, Value index, Value value) const {
    builder_.store({.memory = memory, .index = wide(index), .hints = {.aligned = true}}, value);
  }

  /// Gives 0, step, ... below `end` to the threads in turns.
  void share(Value end, int step, const std::function<void(Value item, Value turn)>& visit) const {
    const int stride = step * builder_.threads();
    builder_.for_range(builder_.thread() * step, end, stride,
                       [&](Value item) { visit(item, divide(item, stride).first); });
  }

  /// Rows past the last query repeat it, and are dropped.
  Value query_of(Value row) const { return min(first_row_ + row, query_count_ - 1); }
  /// How many keys a row sees, counted from the first real one.
  Value count_of(Value row) const { return max(min(first_count_ + query_of(row), key_count_), 0); }
  Value count_in(Value run, Value row) const { return max(min(count_of(row) - run * matmul_run, matmul_run), 0); }
  /// The keys of a run that have scores.
  Value scored(Value run) const { return (count_in(run, number(form_.rows - 1)) + (fan - 1)) & -fan; }
  Value place_of(Value run, Value key, ir::Input row) const {
    return (min(run, form_.kept_runs - 1) * matmul_run + key) * pitch_ + row;
  }
  Value is_seen(Value run, Value key, Value first_row, int lanes) const {
    return run * matmul_run + key < count_of(first_row + builder_.lane_numbers({int32, lanes}));
  }

  void load_queries() const {
    share(head_size_ * form_.rows, 1, [&](Value item, Value /*turn*/) {
      const auto [along, row] = divide(item, form_.rows);
      put(queries_, item, math::cast(builder_.load({q_.memory, q_.index(query_of(row), along)}), dtype_));
    });
  }

  /// A masked key scores -inf. The barrier stands outside any branch, which some compilers take badly.
  void score(Value run, Value is_needed = {}) const {
    const int vectors = form_.rows / form_.lanes;
    const Value end = is_needed.exists() ? select(is_needed, scored(run), 0) : scored(run);
    const Value last_key = count_of(number(form_.rows - 1)) - 1;
    share(end, form_.keys, [&](Value key, Value /*turn*/) {
      Fields starts(form_.keys);
      for (int i = 0; i < form_.keys; ++i) starts[i] = k_.index(min(run * matmul_run + key + i, last_key), number(0));
      const int levels =
          order_.unit != nullptr || form_.head_size <= matmul_run ? 0 : floor_log2(form_.head_size / matmul_run);
      const Fields sums = block::sum_products(
          order_, Fields(form_.keys * vectors, real(0, form_.lanes)), wide(head_size_), levels,
          {form_.key_step, [&](Value along, int count) { return score_factors(starts, along, count); }});
      for (int i = 0; i < length(sums); ++i) {
        const Value row = number(i % vectors * form_.lanes);
        put(scores_, place_of(run, key + i / vectors, row),
            select(is_seen(run, key + i / vectors, row, form_.lanes), sums[i] * scale_, -HUGE_VAL));
      }
    });
    builder_.barrier();
  }

  std::vector<OperandPairs> score_factors(const Fields& starts, Value along, int count) const {
    const int lanes = std::min(count, 16 / itemsize(order_.dtype));
    std::vector<Fields> loaded;
    for (int j = 0; j < count; j += lanes) {
      const auto load = [&](Value start) {
        return builder_.load(
            {.memory = k_.memory, .index = start + convert(along, int64) + j, .hints = {.aligned = form_.is_even}},
            lanes);
      };
      loaded.push_back(block::per_field(load, starts));
    }
    std::vector<OperandPairs> steps(count);
    for (int j = 0; j < count; ++j) {
      Fields queries(form_.rows / form_.lanes);
      for (int i = 0; i < length(queries); ++i)
        queries[i] = get(queries_, along * form_.rows, form_.lanes, j * form_.rows + i * form_.lanes);
      const auto element = [&](Value vector) { return math::cast(extract(vector, j % lanes), dtype_); };
      steps[j] = block::outer(block::per_field(element, loaded[j / lanes]), queries);
    }
    return steps;
  }

  void exponentiate(Value run) const {
    share(scored(run) * form_.rows, form_.lanes, [&](Value item, Value /*turn*/) {
      const auto [key, row] = divide(item, form_.rows);
      const Value place = place_of(run, key, row);
      const Value e = math::exp(get(scores_, place, form_.lanes) - get(per_row_, row, form_.lanes));
      put(scores_, place, select(is_seen(run, key, row, form_.lanes), e, 0));
    });
    builder_.barrier();
  }

  /// The tree over a run's keys, for each vector of rows.
  void fold(Value run, Value identity, Value (*combine)(ir::Input, ir::Input),
            const std::function<void(Value row, Value turn, Value total)>& use) const {
    const auto tree = [&](const std::function<Value(int)>& leaf) {
      Fields level(fan);
      for (int i = 0; i < fan; ++i) level[i] = leaf(i);
      while (level.size() > 1) level = block::pair_up(level, combine);
      return level[0];
    };
    const int lanes = fold_lanes();
    share(number(fan * form_.rows), lanes, [&](Value item, Value /*turn*/) {
      const Value key = divide(item, form_.rows).first * fan;
      const Value place = place_of(run, key, divide(item, form_.rows).second);
      builder_.if_then(
          key < scored(run),
          [&] { put(partial_, item, tree([&](int i) { return get(scores_, place, lanes, i * pitch_); })); },
          [&] { put(partial_, item, identity); });
    });
    builder_.barrier();
    share(number(form_.rows), lanes, [&](Value row, Value turn) {
      use(row, turn, tree([&](int i) { return get(partial_, row, lanes, i * form_.rows); }));
    });
  }

  void for_each_block(const std::function<void(Value row, Value column, Value turn)>& visit) const {
    const Value across = divide_up(value_size_, value_width());
    share(across * (form_.rows / form_.value_rows), 1, [&](Value item, Value turn) {
      const auto [row, column] = divide(item, across);
      visit(row * form_.value_rows, column * value_width(), turn);
    });
  }

  /// Adds a run's weighted values. A row that does not see a key takes zeros in place of that key's values.
  void weigh(const block::FieldsVariable& sums, Value run, Value row, Value column) const {
    const Value origin = v_.index(run * matmul_run, column);
    const Value first_weight = wide(place_of(run, number(0), row));
    const auto factors = [&](Value key, int ahead, bool is_masked) {
      Fields values(form_.value_vectors);
      for (int i = 0; i < length(values); ++i) {
        const Value guard = form_.is_even ? Value() : convert(value_size_ - column - i * form_.value_lanes, int64);
        const Value index = origin + convert(key + ahead, int64) * v_.stride + i * form_.value_lanes;
        values[i] = math::cast(
            builder_.load({v_.memory, index, {}, guard, {.aligned = form_.is_even}}, form_.value_lanes), dtype_);
      }
      const int together = builder_.is_gpu() ? std::min(form_.value_rows, form_.lanes) : 1;
      OperandPairs pairs;
      Value weights;
      for (int r = 0; r < form_.value_rows; ++r) {
        if (r % together == 0) weights = get(scores_, first_weight + key * pitch_, together, ahead * pitch_ + r);
        Value e = extract(weights, r % together);
        if (order_.unit != nullptr) e = math::cast(math::cast(e, order_.dtype), dtype_);
        for (const Value value : values)
          pairs.emplace_back(e, is_masked ? select(key < wide(count_in(run, row + r)), value, 0) : value);
      }
      return pairs;
    };
    const auto extend = [&](Value first, Value last, int step, bool is_masked) {
      block::extend_chains(order_, sums, wide(first), wide(last), {step, [&](Value key, int count) {
                                                                     std::vector<OperandPairs> steps(count);
                                                                     for (int j = 0; j < count; ++j)
                                                                       steps[j] = factors(key, j, is_masked);
                                                                     return steps;
                                                                   }});
    };
    const Value of_all = order_.unit != nullptr ? number(0) : count_in(run, row);
    if (order_.unit == nullptr) extend(number(0), of_all, form_.value_step, false);
    extend(of_all, count_in(run, row + (form_.value_rows - 1)), 1, true);
  }

  void finish(Value total, Value row, Value column) const {
    const Value result = select(count_of(row) > 0, (total + 0.0) / get(per_row_, row, 1), 0);
    const Value is_row = first_row_ + row < query_count_;
    const Value guard = form_.is_even ? is_row : convert(select(is_row, value_size_ - column, 0), int64);
    builder_.store({out_.memory, out_.index(first_row_ + row, column), {}, guard, {.aligned = form_.is_even}},
                   math::cast(result, order_.dtype));
  }

  KernelBuilder& builder_;
  const AttentionForm& form_;
  block::MatmulOrder order_;
  DType dtype_;
  int pitch_;
  HeadMatrix q_;
  HeadMatrix k_;
  HeadMatrix v_;
  HeadMatrix out_;
  Value query_count_;
  Value head_size_;
  Value value_size_;
  Value scale_;
  Value first_row_;
  /// The number of real keys in the sequence, and the number that the first query's position lets it see.
  Value key_count_;
  Value first_count_;
  /// In these three scratch memories, the queries are the innermost axis.
  int queries_;
  int scores_;
  int partial_;
  /// It holds each row's maximum, and at the end its sum.
  int per_row_;
};

}  // namespace

void AttentionKernel::build(KernelBuilder& builder) const { AttentionBody(builder, *this).build(); }

}  // namespace isobit::ops
