#include <cmath>

#include "isobit/manipulation.h"
#include "ops/array/one_call.h"
#include "ops/indexing/selection.h"
#include "ops/sequences/kernels.h"
#include "ops/sequences/lengths.h"

namespace isobit::nn {
namespace {

using ops::SumPaths;

/// Indexes each axis with an array that is known to be in range.
Array elements_at(const Array& x, const std::vector<Array>& indices) {
  ops::IndexArrays arrays("ctc_loss", x.device());
  for (int axis = 0; axis < x.ndim(); ++axis) arrays.add(indices[axis], {axis, x.dim(axis)}, x.strides()[axis], true);
  arrays.finish();
  return ops::gather(x, {arrays.shape(), Strides(arrays.shape().size(), 0), x.impl().view.offset}, arrays, 0);
}

Array checked_log_probs(const char* op, const Array& log_probs, const Array& targets, int64_t blank) {
  require<TypeError>(is_float(log_probs.dtype()), "{}: log_probs is {}; give real floats", op, log_probs.dtype());
  require(log_probs.ndim() == 3 && targets.ndim() == 2 && targets.dim(0) == log_probs.dim(1),
          "{}: log_probs has the shape {} and the targets {}; give (steps, batch, classes) and (batch, labels)", op,
          log_probs.shape(), targets.shape());
  require(log_probs.dim(0) > 0, "{}: log_probs of shape {} has no steps; give one, and input_lengths of 0", op,
          log_probs.shape());
  require(blank >= 0 && blank < log_probs.dim(2), "{}: the blank is {}; name one of the {} classes, counting from 0",
          op, blank, log_probs.dim(2));
  return log_probs;
}

/// The alignments of a batch. A sample's states are its labels, with a blank before, between and after them. All the
/// arrays here broadcast to (batch, steps, states).
class Alignments {
 public:
  Alignments(const char* op, const Array& log_probs, const Array& targets, const CtcOptions& options)
      : op_(op),
        log_probs_(checked_log_probs(op, log_probs, targets, options.blank)),
        samples_(counting(log_probs.dim(1), 0)),
        steps_(counting(log_probs.dim(0), 1)),
        states_(counting(ceil_div(2 * targets.dim(1) + 1, SumPaths::state_multiple) * SumPaths::state_multiple, 2)),
        step_counts_(
            per_sample(ops::checked_lengths(op, "input_lengths", options.input_lengths, log_probs, log_probs.dim(0)))),
        last_states_(
            per_sample(ops::checked_lengths(op, "target_lengths", options.target_lengths, log_probs, targets.dim(1))) *
            2),
        labels_(labels_of(ops::integers_beside(op, "targets", targets, log_probs), options.blank)) {}

  static Array per_sample(const Array& x) { return reshape(x, {x.size(), 1, 1}); }

  /// The log of the probability of all the paths that are in a state at a step.
  Array forward() const { return sum_paths(steps_, labels_); }

  Array loss(const Array& forward) const {
    const auto ending = [&](int before_last) {
      return elements_at(forward, {samples_, step_counts_, last_states_ + (SumPaths::margin - before_last)});
    };
    return 0 - logaddexp(ending(0), ending(1));
  }

  /// The probability that a path gives each class at each step, as (batch, steps, classes).
  Array class_shares(const Array& forward, const Array& loss) const {
    // From the end, the paths are those of the reversed sample.
    const Array back_steps = maximum(step_counts_ - 1 - steps_, 0);
    const Array back_states = maximum(last_states_ - states_, 0);
    const Array reversed = sum_paths(back_steps, labels_at(labels_, back_states));
    const Array after = elements_at(reversed, {samples_, back_steps + 1, back_states + SumPaths::margin});
    const Array before = forward[{Slice{}, Slice{.start = 1}, Slice{.start = SumPaths::margin}}];
    const Array own = emitted(steps_, labels_);
    const Array shares = where((states_ <= last_states_) & (own != -HUGE_VAL), exp((before + (after - own)) + loss), 0);

    const int64_t classes = log_probs_.dim(2);
    const Shape by_class{samples_.size() * classes, steps_.size()};
    const Array totals = ops::scatter(zeros(by_class, {shares.dtype(), shares.device()}),
                                      {.target = layout::View::row_major(by_class),
                                       .keys = ops::flat(samples_ * classes + labels_),
                                       .updates = reshape(matrix_transpose(shares), {labels_.size(), steps_.size()}),
                                       .op = &math::find_op("add")});
    return matrix_transpose(reshape(totals, {samples_.size(), classes, steps_.size()}));
  }

  Array has_step() const { return steps_ < step_counts_; }

 private:
  Array counting(int64_t count, int axis) const {
    Shape shape{1, 1, 1};
    shape[axis] = count;
    return reshape(arange(count, {int64, log_probs_.device()}), shape);
  }

  /// The class of each state. Those past a sample's last state are blanks.
  Array labels_of(const Array& targets, int64_t blank) const {
    if (targets.size() == 0) return full({samples_.size(), 1, states_.size()}, blank, {int64, targets.device()});
    const Array given = elements_at(targets, {samples_, minimum(states_ >> 1, targets.dim(1) - 1)});
    const Array labels = where(((states_ & 1) == 1) & (states_ < last_states_), given, blank);
    const Array clipped = clip(labels, 0, log_probs_.dim(2) - 1);
    return ops::subject_to(clipped,
                           ops::check_values(op_, labels, labels != clipped, {.axis = 2, .size = log_probs_.dim(2)}));
  }

  Array labels_at(const Array& labels, const Array& states) const {
    return elements_at(squeeze(labels, {1}), {samples_, states});
  }

  Array emitted(const Array& steps, const Array& labels) const {
    return astype(elements_at(log_probs_, {steps, samples_, labels}), widened(log_probs_.dtype()));
  }

  Array sum_paths(const Array& steps, const Array& labels) const {
    const Array emissions = emitted(steps, labels);
    const Array may_skip = labels != labels_at(labels, maximum(states_ - 2, 0));
    const Array skips = where(may_skip, zeros({}, {emissions.dtype(), emissions.device()}), -HUGE_VAL);
    const Shape shape{samples_.size(), steps_.size() + 1, states_.size() + SumPaths::margin};
    ops::check_shape(op_, shape);
    return Array(graph::record_one({op_, {{shape, emissions.dtype()}}, SumPaths{}},
                                   {graph::packed(emissions.impl()), graph::packed(skips.impl())}));
  }

  const char* op_;
  Array log_probs_;
  Array samples_;
  Array steps_;
  Array states_;
  Array step_counts_;
  Array last_states_;
  Array labels_;
};

}  // namespace

Array ctc_loss(const Array& log_probs, const Array& targets, const CtcOptions& options) {
  const ops::OneCall whole;
  const Alignments paths("ctc_loss", log_probs, targets, options);
  if (log_probs.size() == 0) return zeros({0}, {log_probs.dtype(), log_probs.device()});
  const Array loss = ops::flat(paths.loss(paths.forward()));
  return whole.finish(astype(options.zero_infinity ? where(loss == HUGE_VAL, 0, loss) : loss, log_probs.dtype()));
}

Array ctc_loss_backward(const Array& gradient, const Array& log_probs, const Array& targets,
                        const CtcOptions& options) {
  constexpr const char* op = "ctc_loss_backward";
  const ops::OneCall whole;
  const Alignments paths(op, log_probs, targets, options);
  require(gradient.shape() == Shape{log_probs.dim(1)},
          "{}: the gradient has the shape {}; give one number for each of the {} samples", op, gradient.shape(),
          log_probs.dim(1));
  require<TypeError>(gradient.dtype() == log_probs.dtype(), "{}: the gradient is {} and log_probs {}; cast one", op,
                     gradient.dtype(), log_probs.dtype());
  ops::check_same_device(op, gradient.device(), log_probs.device());
  if (log_probs.size() == 0) return zeros_like(log_probs);

  const Array forward = paths.forward();
  const Array loss = paths.loss(forward);
  const auto steps_first = [](const Array& x) { return permute_dims(x, {1, 0, 2}); };
  const Array slopes = exp(astype(log_probs, loss.dtype())) - steps_first(paths.class_shares(forward, loss));
  const Array counts = options.zero_infinity ? paths.has_step() & (loss != HUGE_VAL) : paths.has_step();
  const Array scaled = slopes * astype(expand_dims(gradient, {1}), loss.dtype());
  return whole.finish(astype(where(steps_first(counts), scaled, 0), log_probs.dtype()));
}

}  // namespace isobit::nn
