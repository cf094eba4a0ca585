#include "block/chains.h"

#include <map>

#include "block/loops.h"
#include "mma/software/step.h"

namespace isobit::block {
namespace {

Value multiply_add(Value a, Value b, Value sum) { return is_float(sum.dtype()) ? fma(a, b, sum) : a * b + sum; }

void link(const FieldsVariable& accumulators, const std::vector<OperandPairs>& steps) {
  Fields values = accumulators.get();
  for (const OperandPairs& operands : steps) {
    for (int i = 0; i < length(values); ++i) values[i] = multiply_add(operands[i].first, operands[i].second, values[i]);
  }
  accumulators.set(values);
}

void add_step(MatmulOrder order, const FieldsVariable& accumulators, Value first, Value last, const Feed& feed) {
  std::vector<mma::SoftwareStep> steps;
  for (const Value before : accumulators.get()) steps.emplace_back(*order.unit, before);
  for (const auto visit : {&mma::SoftwareStep::weigh, &mma::SoftwareStep::add}) {
    first.builder().for_range(first, last, 1, [&](Value k) {
      const OperandPairs operands = feed.fetch(k, 1)[0];
      std::map<ir::Id, mma::Unpacked> unpacked;
      for (int i = 0; i < length(steps); ++i) {
        const auto [a, b] = operands[i];
        for (const Value x : {a, b}) {
          if (!unpacked.contains(x.id())) unpacked[x.id()] = mma::unpack(x, order.dtype);
        }
        (steps[i].*visit)(unpacked[a.id()], unpacked[b.id()]);
      }
    });
  }
  Fields after(steps.size());
  std::ranges::transform(steps, after.begin(), &mma::SoftwareStep::result);
  accumulators.set(after);
}

ir::Address aligned(int memory, Value index, Value guard = {}) { return {memory, index, {}, guard, {.aligned = true}}; }

}  // namespace

OperandPairs outer(const Fields& left, const Fields& right) {
  OperandPairs operands;
  for (const Value a : left) {
    for (const Value b : right) operands.emplace_back(a, b);
  }
  return operands;
}

void extend_chains(MatmulOrder order, const FieldsVariable& accumulators, Value first, Value last, const Feed& feed) {
  ir::Builder& builder = first.builder();
  if (order.unit != nullptr) {
    return builder.for_range(first, last, order.unit->products, [&](Value k) {
      add_step(order, accumulators, k, min(k + order.unit->products, last), feed);
    });
  }
  const std::optional<uint64_t> count = first.constant_bits() == 0U ? last.constant_bits() : std::nullopt;
  if (count == static_cast<uint64_t>(feed.step)) return link(accumulators, feed.fetch(first, feed.step));
  const bool has_rest = feed.step > 1 && (!count || *count % feed.step != 0);
  const Value rest = has_rest ? last - ((last - first) & (feed.step - 1)) : last;
  builder.for_range(first, rest, feed.step, [&](Value k) { link(accumulators, feed.fetch(k, feed.step)); });
  if (has_rest) builder.for_range(rest, last, 1, [&](Value k) { link(accumulators, feed.fetch(k, 1)); });
}

RunPartials::RunPartials(ir::Builder& builder, DType dtype, int width, int levels, bool is_dynamic)
    : builder_(builder),
      width_(width),
      levels_(levels),
      memory_(builder.declare({.space = ir::Memory::Space::local,
                               .dtype = dtype,
                               .size = width * std::max(levels, 1),
                               .is_dynamic = is_dynamic})) {}

Fields RunPartials::load(Value place, const Fields& model, Value guard) const {
  Fields values(model.size());
  const int lanes = model[0].lanes();
  for (int i = 0; i < length(values); ++i) values[i] = builder_.load(aligned(memory_, place + i * lanes, guard), lanes);
  return values;
}

Fields RunPartials::start(Value run, Value place, const Fields& zeros) const {
  return levels_ > 0 ? zeros : load(place, zeros, run > 0);
}

void RunPartials::clear(int lanes) const {
  const ir::Memory memory = builder_.kernel().memories[memory_];
  builder_.for_range(0, builder_.constant({int32}, memory.size), lanes, [&](Value place) {
    builder_.store(aligned(memory_, place), builder_.constant({memory.dtype, lanes}, 0));
  });
}

void RunPartials::push(Value run, Value runs, Value place, const Fields& accumulators) const {
  Fields subtree = accumulators;
  if (levels_ > 0) {
    // The last run takes in every subtree, and leaves the total on the lowest level.
    const Value is_last = run + 1 == runs;
    const FieldsVariable growing(accumulators);
    const ir::Variable bits(run);
    const ir::Variable level(place);
    builder_.while_loop([&] { return select(is_last, bits.get(), bits.get() & 1) != 0; },
                        [&] {
                          builder_.if_then((bits.get() & 1) != 0, [&] {
                            const Fields earlier = load(level.get(), accumulators);
                            growing.set(per_field([](Value a, Value b) { return a + b; }, earlier, growing.get()));
                          });
                          bits.set(bits.get() >> 1);
                          level.set(level.get() + width_);
                        });
    subtree = growing.get();
    place = select(is_last, place, level.get());
  }
  for (int i = 0; i < length(subtree); ++i)
    builder_.store(aligned(memory_, place + i * accumulators[0].lanes()), subtree[i]);
}

Value RunPartials::total(Value place, int lanes) const { return builder_.load(aligned(memory_, place), lanes); }

Fields sum_products(MatmulOrder order, const Fields& zeros, Value depth, int levels, const Feed& feed) {
  const Value origin = depth.like(0);
  const auto chains = [&](Value first, Value last) {
    const FieldsVariable accumulators(zeros);
    extend_chains(order, accumulators, first, last, feed);
    return accumulators.get();
  };
  if (levels == 0) return chains(origin, depth);

  const int lanes = zeros[0].lanes();
  const RunPartials partials(depth.builder(), zeros[0].dtype(), length(zeros) * lanes, levels);
  const Value runs = max(divide_up(depth, matmul_run), 1);
  depth.builder().for_range(0, runs, 1, [&](Value run) {
    const Value first = run * matmul_run;
    partials.push(run, runs, origin, chains(first, min(first + matmul_run, depth)));
  });
  Fields all(zeros.size());
  for (int i = 0; i < length(all); ++i) all[i] = partials.total(origin + i * lanes, lanes);
  return all;
}

}  // namespace isobit::block
