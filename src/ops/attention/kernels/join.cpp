#include "block/folds.h"
#include "ops/attention/kernels/pass.h"

namespace isobit::ops::attention {
namespace {

/// The parts are loaded this many at a time, so that their loads are in flight together.
constexpr int batch = 8;

/// One vector of one row of the result.
class JoinedVector {
 public:
  JoinedVector(KernelBuilder& builder, const JoinKernel& kernel, Value item)
      : builder_(builder),
        kernel_(kernel),
        formula_(builder, kernel.formula),
        parts_(builder.argument(kernel.parts, int32)) {
    const std::array sizes{item, builder.argument(kernel.heads), builder.argument(kernel.queries),
                           item.like(kernel.size / kernel.lanes)};
    at_ = block::unravel({}, item, sizes);
    at_[3] = at_[3] * kernel.lanes;
  }

  void store() const {
    const auto [totals, weighted] = formula_.is_one_pass() ? joined_from_the_left() : joined_by_the_tree();
    const Formula::Ending ending = formula_.end(totals, kernel_.sinks.load(builder_, {at_[0], at_[1], at_[2]}));
    const auto& [result, lse] = kernel_.results;
    builder_.store(
        {result.memory, result.index(builder_, {at_[0], at_[1], at_[2]}) + at_[3], {}, {}, {.aligned = true}},
        math::cast(formula_.result(weighted, ending.normalizer), formula_.order.dtype));
    if (lse.exists())
      builder_.store({lse.memory, lse.index(builder_, {at_[0], at_[1], at_[2]}), {}, at_[3] == 0}, ending.lse);
  }

 private:
  /// A part that does not exist gives zeros.
  Value load(int source, Value part, Value along, int lanes = 1) const {
    const Strided& from = kernel_.sources[source];
    return builder_.load({from.memory,
                          from.index(builder_, {at_[0], at_[1], at_[2], part}) + along,
                          {},
                          (part >= 0) & (part < parts_),
                          {.aligned = true}},
                         lanes);
  }
  Value weighted(Value part) const { return load(0, part, at_[3], kernel_.lanes); }
  Totals totals(Value part) const {
    const auto field = [&](int which) { return load(1, part, builder_.integer(which)); };
    return {field(0), field(1), field(2)};
  }

  std::pair<Totals, Value> joined_from_the_left() const {
    const Totals none = formula_.no_totals(1);
    const block::FieldsVariable so_far({none.top, none.divisor, none.sum, splat(none.sum, kernel_.lanes)});
    builder_.for_range(0, parts_, batch, [&](Value first) {
      Fields left = so_far.get();
      for (int i = 0; i < batch; ++i) {
        Totals right = totals(first + i);
        right.top = select(first + i < parts_, right.top, none.top);
        const Formula::Join join = Formula::join({left[0], left[1], left[2]}, right);
        left = {join.totals.top, join.totals.divisor, join.totals.sum, join.joined(left[3], weighted(first + i))};
      }
      so_far.set(left);
    });
    const Fields all = so_far.get();
    return {{all[0], all[1], all[2]}, all[3]};
  }

  /// Every part has the row's top, and the number of its own run in place of a divisor.
  std::pair<Totals, Value> joined_by_the_tree() const {
    const Totals first = totals(parts_.like(0));
    const Value first_run = convert(first.divisor, int32);
    const int lanes = kernel_.lanes;
    const block::RunPartials partials(builder_, formula_.dtype, 2 * lanes, kernel_.levels);
    partials.clear(lanes);
    const Value batches = block::divide_up(first_run + parts_, batch);
    builder_.for_range(block::divide(first_run, batch).first, batches, 1, [&](Value number) {
      Fields values(batch);
      Fields sums(batch);
      for (int i = 0; i < batch; ++i) {
        values[i] = weighted(number * batch + i - first_run);
        sums[i] = totals(number * batch + i - first_run).sum;
      }
      for (Fields* level : {&values, &sums}) {
        while (level->size() > 1) *level = block::pair_up(*level, ir::operator+);
      }
      partials.push(number, batches, number.like(0), {values[0], splat(sums[0], lanes)});
    });
    const Value sum = partials.total(parts_.like(lanes), 1);
    return {{first.top, sum, sum}, partials.total(parts_.like(0), lanes)};
  }

  KernelBuilder& builder_;
  const JoinKernel& kernel_;
  Formula formula_;
  Value parts_;
  /// The sequence, the head, the query, and the first element.
  std::vector<Value> at_;
};

}  // namespace

void JoinKernel::build(KernelBuilder& builder) const {
  if (builder.target.can_start_early) builder.start_early();
  builder.for_each_item(builder.argument(items), cpu_chunk,
                        [&](Value item) { JoinedVector(builder, *this, item).store(); });
}

}  // namespace isobit::ops::attention
