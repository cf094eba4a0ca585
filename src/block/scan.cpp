#include "block/scan.h"

#include <utility>

#include "block/folds.h"

namespace isobit::block {
Prefixes::Prefixes(Combine combine, Fields identity, const Fields& leaves)
    : combine_(std::move(combine)), identity_(std::move(identity)), vectors_{leaves} {
  const int lanes = leaves[0].lanes();
  for (int half = 1; half < lanes; half *= 2) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) picks[lane] = (lane & half) != 0 ? (lane & -half) - 1 : lanes + lane;
    const auto left = [&](Value own, Value nothing) { return shuffle(own, nothing, picks); };
    vectors_[0] = combine_(per_field(left, vectors_[0], splat(identity_, lanes)), vectors_[0]);
  }
  total_ = per_field([&](Value field) { return extract(field, lanes - 1); }, vectors_[0]);
}

Prefixes Prefixes::of_columns(Combine combine, const Fields& leaves) {
  Prefixes run;
  run.combine_ = std::move(combine);
  run.vectors_ = {leaves};
  run.total_ = leaves;
  return run;
}

Prefixes Prefixes::joined(std::vector<Prefixes> runs) {
  while (runs.size() > 1) {
    runs = pair_up(runs, [](Prefixes left, Prefixes right) {
      right.take_in(left.total_);
      left.vectors_.insert(left.vectors_.end(), right.vectors_.begin(), right.vectors_.end());
      left.total_ = left.combine_(left.total_, right.total_);
      return left;
    });
  }
  return runs[0];
}

void Prefixes::take_in(const Fields& left) {
  const Fields spread = splat(left, vectors_[0][0].lanes());
  for (Fields& vector : vectors_) vector = combine_(spread, vector);
}

void Prefixes::meet(const Fields& sibling, Value is_upper) {
  take_in(choose(is_upper, sibling, identity_));
  total_ = combine_(sibling, total_);
}

void Prefixes::span_lanes(int threads) {
  const Value thread = total_[0].builder().thread_id(int32);
  for (int half = 1; half < threads; half *= 2) meet(exchanged(total_, half), (thread & half) != 0);
}

void Prefixes::span_warps(int warps, int warp_size) {
  if (warps == 1) return;
  ir::Builder& builder = total_[0].builder();
  const Value thread = builder.thread_id(int32);
  const Value warp = thread >> floor_log2(warp_size);
  const Scratch totals(total_, builder.kernel().group_size / warp_size, ir::Memory::Space::shared);
  totals.store(warp, total_, (thread & (warp_size - 1)) == 0);
  builder.barrier();
  for (int half = 1; half < warps; half *= 2) {
    // Flipping bits of the numbers only swaps the sides of some pairs.
    std::vector<Fields> leaves(half);
    for (int other = 0; other < half; ++other) leaves[other] = totals.load(warp ^ (half + other), 1);
    meet(fold(combine_, leaves), (warp & half) != 0);
  }
}

void Prefixes::follow(const Subtrees& subtrees) {
  const std::vector<FieldsVariable> variables(vectors_.begin(), vectors_.end());
  const auto read = [&] { std::ranges::transform(variables, vectors_.begin(), &FieldsVariable::get); };
  subtrees([&](const Fields& left) {
    read();
    take_in(left);
    for (int i = 0; i < length(variables); ++i) variables[i].set(vectors_[i]);
  });
  read();
}

LookBack::LookBack(const Combine& combine, const Fields& identity, Fields total, const Place& place, int digits,
                   int warp_size)
    : segment_(place.segment), siblings_(total, int64_t{digits} * floor_log2(warp_size), ir::Memory::Space::shared) {
  ir::Builder& builder = segment_.builder();
  const Mailbox mailbox(builder, place.mailbox);
  const int words = Mailbox::words(total);
  const int digit_bits = floor_log2(warp_size);
  const Value thread = builder.thread_id(segment_.dtype());
  Value first_entry = place.row * place.segments * entries_per_segment;
  Value posts = thread == 0;
  for (int digit = 0; digit < digits; ++digit) {
    const Value own = segment_ >> (digit * digit_bits);
    mailbox.post((first_entry + own) * words, total, posts);
    const Value other = own ^ thread;
    const Fields earlier = mailbox.await((first_entry + other) * words, (thread < warp_size) & (other < own), identity);
    total = choose(thread == 0, total, earlier);
    for (int bit = 0; bit < digit_bits; ++bit) {
      const Fields sibling = exchanged(total, 1 << bit);
      siblings_.store(thread.like(digit * digit_bits + bit), sibling, thread == 0);
      total = combine(sibling, total);
    }
    posts = posts & ((own & (warp_size - 1)) == warp_size - 1);
    first_entry = first_entry + (place.segments >> (digit * digit_bits)) + 1;
  }
  builder.barrier();
}

void LookBack::operator()(const std::function<void(const Fields&)>& visit) const {
  ir::Builder& builder = segment_.builder();
  const ir::Variable bit(segment_.like(0));
  builder.while_loop([&] { return (segment_ >> bit.get()) != 0; },
                     [&] {
                       builder.if_then(((segment_ >> bit.get()) & 1) != 0,
                                       [&] { visit(siblings_.load(bit.get(), 1)); });
                       bit.set(bit.get() + 1);
                     });
}

}  // namespace isobit::block
