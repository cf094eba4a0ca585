#include "block/chains.h"

#include <map>

#include "block/loops.h"
#include "block/scratch.h"
#include "ir/tensor_core.h"
#include "math/hopper.h"

namespace isobit::block {
namespace {

void link(const FieldsVariable& sums, const std::vector<Factors>& steps) {
  Fields values = sums.get();
  for (const Factors& factors : steps) {
    for (int i = 0; i < length(values); ++i) values[i] = multiply_add(factors[i].first, factors[i].second, values[i]);
  }
  sums.set(values);
}

void add_hopper_group(DType dtype, const FieldsVariable& sums, Value first, Value last, const Feed& feed) {
  const Fields before = sums.get();
  const std::vector<math::HopperSum> groups(before.begin(), before.end());
  for (const auto visit : {&math::HopperSum::weigh, &math::HopperSum::add}) {
    first.builder().for_range(first, last, 1, [&](Value k) {
      const Factors factors = feed.fetch(k, 1)[0];
      std::map<ir::Id, math::Unpacked> unpacked;
      for (int i = 0; i < length(groups); ++i) {
        const auto [a, b] = factors[i];
        for (const Value x : {a, b}) {
          if (!unpacked.contains(x.id())) unpacked[x.id()] = math::unpack(x, dtype);
        }
        (groups[i].*visit)(unpacked[a.id()], unpacked[b.id()]);
      }
    });
  }
  Fields after(groups.size());
  std::ranges::transform(groups, after.begin(), &math::HopperSum::result);
  sums.set(after);
}

ir::Address aligned(int memory, Value index, Value guard = {}) { return {memory, index, {}, guard, {.aligned = true}}; }

}  // namespace

Factors outer(const Fields& left, const Fields& right) {
  Factors factors;
  for (const Value a : left) {
    for (const Value b : right) factors.emplace_back(a, b);
  }
  return factors;
}

void extend_chains(ProductOrder order, const FieldsVariable& sums, Value first, Value last, const Feed& feed) {
  ir::Builder& builder = first.builder();
  if (order.unit != nullptr) {
    return builder.for_range(first, last, ir::hopper_group, [&](Value k) {
      add_hopper_group(order.dtype, sums, k, min(k + ir::hopper_group, last), feed);
    });
  }
  if (first.constant_bits() == 0U && last.constant_bits() == static_cast<uint64_t>(feed.step))
    return link(sums, feed.fetch(first, feed.step));
  const Value rest = last - ((last - first) & (feed.step - 1));
  builder.for_range(first, rest, feed.step, [&](Value k) { link(sums, feed.fetch(k, feed.step)); });
  if (feed.step > 1) builder.for_range(rest, last, 1, [&](Value k) { link(sums, feed.fetch(k, 1)); });
}

RunTotals::RunTotals(ir::Builder& builder, DType dtype, int width, int levels, bool is_dynamic)
    : builder_(builder),
      width_(width),
      levels_(levels),
      memory_(builder.declare({.space = ir::Memory::Space::local,
                               .dtype = dtype,
                               .size = width * std::max(levels, 1),
                               .is_dynamic = is_dynamic})) {}

Fields RunTotals::load(Value place, const Fields& model, Value guard) const {
  Fields values(model.size());
  const int lanes = model[0].lanes();
  for (int i = 0; i < length(values); ++i) values[i] = builder_.load(aligned(memory_, place + i * lanes, guard), lanes);
  return values;
}

Fields RunTotals::start(Value run, Value place, const Fields& zeros) const {
  return levels_ > 0 ? zeros : load(place, zeros, run > 0);
}

void RunTotals::push(Value run, Value runs, Value place, const Fields& sums) const {
  Fields subtree = sums;
  if (levels_ > 0) {
    // The last run takes in every subtree, and leaves the total on the lowest level.
    const Value is_last = run + 1 == runs;
    const FieldsVariable growing(sums);
    const ir::Variable bits(run);
    const ir::Variable level(place);
    builder_.while_loop([&] { return select(is_last, bits.get(), bits.get() & 1) != 0; },
                        [&] {
                          builder_.if_then((bits.get() & 1) != 0, [&] {
                            const Fields earlier = load(level.get(), sums);
                            growing.set(per_field([](Value a, Value b) { return a + b; }, earlier, growing.get()));
                          });
                          bits.set(bits.get() >> 1);
                          level.set(level.get() + width_);
                        });
    subtree = growing.get();
    place = select(is_last, place, level.get());
  }
  for (int i = 0; i < length(subtree); ++i) builder_.store(aligned(memory_, place + i * sums[0].lanes()), subtree[i]);
}

Value RunTotals::total(Value place, int lanes) const { return builder_.load(aligned(memory_, place), lanes); }

Fields sum_products(ProductOrder order, const Fields& zeros, Value depth, int levels, const Feed& feed) {
  const Value origin = depth.like(0);
  const auto chains = [&](Value first, Value last) {
    const FieldsVariable sums(zeros);
    extend_chains(order, sums, first, last, feed);
    return sums.get();
  };
  if (levels == 0) return chains(origin, depth);

  const int lanes = zeros[0].lanes();
  const RunTotals totals(depth.builder(), zeros[0].dtype(), length(zeros) * lanes, levels);
  const Value runs = divide_up(depth, product_run);
  depth.builder().for_range(0, runs, 1, [&](Value run) {
    const Value first = run * product_run;
    totals.push(run, runs, origin, chains(first, min(first + product_run, depth)));
  });
  Fields all(zeros.size());
  for (int i = 0; i < length(all); ++i) all[i] = totals.total(origin + i * lanes, lanes);
  return all;
}

}  // namespace isobit::block
