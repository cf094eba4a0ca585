#include "math/distributions.h"

#include <cmath>
#include <utility>

#include "math/random.h"
#include "math/real/functions.h"
#include "math/special/functions.h"
#include "math/special/methods.h"

namespace isobit::math {
namespace {

/// The random words of one element, two at a time, and the values that they stand for.
struct Attempts {
  Value key;
  Value index;
  Use use;
  DType dtype;

  /// Attempt 0 is for what is drawn once.
  std::array<Value, 4> words(Value attempt) const {
    const auto block = [&](Value number) {
      return philox(key, {index, index >> 32, index.like(static_cast<int>(use)), number});
    };
    if (dtype == float32) {
      PhiloxBlock own = block(attempt);
      for (Value& word : own) word = convert(word, uint32);
      return own;
    }
    const PhiloxBlock first = block(attempt + attempt);
    const PhiloxBlock second = block(attempt + attempt + 1);
    return {joined(first[0], first[1]), joined(first[2], first[3]), joined(second[0], second[1]),
            joined(second[2], second[3])};
  }
  std::array<Value, 4> once() const { return words(index.like(0)); }

  /// In (0, 1], from all but the last bit of a word.
  Value fraction(Value word) const { return open_fraction(word, dtype); }

  /// An exponential value. The last bit says from which end the fraction counts, so both tails are fine.
  Value waiting_time(Value word) const {
    const Value half = 0.5 * fraction(word);
    return -select((word & 1) == 0, log1p(-half), log_of_normal(half));
  }

  /// Gives the first value that `attempt(words)` accepts, in the lanes where one is wanted.
  Value first_accepted(Value is_wanted, Value otherwise, const auto& attempt) const {
    return iterate(std::array{otherwise, index.like(1)}, is_wanted, [&](auto& state) {
      auto& [value, number] = state;
      const auto [candidate, is_accepted] = attempt(words(number));
      value = candidate;
      number = number + 1;
      return !is_accepted;
    })[0];
  }
};

// Marsaglia and Tsang's method. Below a concentration of 1 it draws for one more, and the decay makes up for that.
template <Use use>
Value gamma_body(Value key, Value index, Value concentration) {
  const Attempts attempts{key, ir::bits(index), use, concentration.dtype()};
  const Value d = concentration + select(concentration < 1, concentration.like(2.0 / 3), -1.0 / 3);
  const Value c = 1 / (3 * sqrt(d));
  const Value is_valid = concentration >= 0;
  return attempts.first_accepted(is_valid & (d < HUGE_VAL), select(is_valid, d, NAN), [&](const auto& words) {
    const Value w = c * box_muller(words[0], words[1], d.dtype());
    const Value v = 1 + w;
    const Value square = w * w;
    // The test and the value are both written in w, since for a large d, 1 + w keeps too few of its digits.
    const Value is_near = abs(w) < log1p_tail_limit;
    const Value rest =
        select(is_near, square * square * log1p_tail(w, 4), log_of_normal(v) - w * fma(w, fma(w, 1.0 / 3, -0.5), 1));
    const Value value = select(is_near, fma(d, w * fma(w, w + 3, 3), d), d * (v * v * v));
    return std::pair{value, (v > 0) & (log_of_normal(attempts.fraction(words[2])) <= d * (3 * rest))};
  });
}

template <Use use>
Value gamma_decay(Value key, Value index, Value concentration) {
  const Value is_small = concentration < 1;
  return unless_rare(concentration.like(0), is_small, [&] {
    const Attempts attempts{key, ir::bits(index), use, concentration.dtype()};
    return attempts.waiting_time(attempts.once()[0]) / (abs(concentration) * decay_unit);
  });
}

/// From this mean on, counts are drawn by rejection.
constexpr double least_rejecting_mean = 10;

/// Hörmann's transformed rejection, which maps a uniform u in (-½, ½) to (2a / (½ - |u|) + b)·u.
struct Hat {
  Value a;
  Value b;
  Value height;

  /// Gives the mapped value, and the logarithm of a uniform height below the hat there.
  std::pair<Value, Value> draw(const Attempts& attempts, const std::array<Value, 4>& words) const {
    const Value size = 0.5 * attempts.fraction(words[0]);
    const Value gap = max(0.5 - size, 0x1p-25);
    const Value place = (2 * a / gap + b) * select((words[0] & 1) == 0, size, -size);
    return {place, log_of_normal(attempts.fraction(words[1]) * height / (a / (gap * gap) + b))};
  }
};

/// Inverts the distribution of a count that has the probability `first` of 0. `ratio(k)` leads from k - 1 to k.
Value count_by_inversion(Value u, Value first, Value is_wanted, const auto& ratio) {
  return iterate(std::array{u.like(0), first, first}, is_wanted & (u > first), [&](auto& state) {
    auto& [k, probability, sum] = state;
    k = k + 1;
    probability = probability * ratio(k);
    // The rounded sum may never reach u.
    const Value before = std::exchange(sum, sum + probability);
    return (u > sum) & (sum > before);
  })[0];
}

Value poisson_excess(Value key, Value index, Value rate) {
  const Attempts attempts{key, ir::bits(index), Use::counts, rate.dtype()};
  const Value whole = floor(rate);
  const Value is_small = (rate >= 0) & (rate < least_rejecting_mean);
  const Value otherwise = unless_rare(select(rate >= 0, rate.like(0), NAN), is_small, [&] {
    // The first event is timed, which resolves a tiny rate, and those in the time that remains are counted.
    const auto words = attempts.once();
    const Value rest = rate - attempts.waiting_time(words[0]);
    const Value later = count_by_inversion(attempts.fraction(words[1]), exp(-rest), is_small & (rest > 0),
                                           [&](Value k) { return rest / k; });
    return select(rest > 0, later + 1, 0) - whole;
  });

  const Value part = rate - whole;
  const Value b = fma(sqrt(rate), 2.53, 0.931);
  const Hat hat{fma(b, 0.02483, -0.059), b, 1.1239 + 1.1328 / (b - 3.4)};
  return attempts.first_accepted((rate >= least_rejecting_mean) & (rate < HUGE_VAL), otherwise, [&](const auto& words) {
    const auto [place, log_height] = hat.draw(attempts, words);
    const Value excess = floor(place + (part + 0.43));
    const Value k = whole + excess;
    return std::pair{excess, (k >= 0) & (log_height <= log_poisson_density(abs(k), rate, part - excess))};
  });
}

constexpr GammaOps gamma_ops_of(Builders<Value> body, Builders<Value> decay) {
  return {{"gamma", {}, Domain::all, body, {}, 400}, {"gamma_decay", {}, Domain::all, decay, {}, 130}};
}

}  // namespace

const GammaOps gamma_ops = gamma_ops_of(gamma_body<Use::gamma>, gamma_decay<Use::gamma>);
const GammaOps second_gamma_ops = gamma_ops_of(gamma_body<Use::second_gamma>, gamma_decay<Use::second_gamma>);
const ElementwiseOp poisson_excess_op{"poisson", {}, Domain::all, poisson_excess, {}, 600};

Value binomial_draw(Value seed, Value count, Value probability) {
  const Value key = ir::bits(convert(seed, int64));
  const Attempts attempts{key, key.like(0), Use::counts, seed.dtype()};
  // It counts the rarer outcome.
  const Value n = floor(count);
  const Value p = min(probability, 1 - probability);
  const Value mean = n * p;
  const Value is_valid = (n >= 0) & (n < HUGE_VAL) & (p >= 0);
  const Value is_small = mean < least_rejecting_mean;
  const Value few = count_by_inversion(attempts.fraction(attempts.once()[0]), exp(n * log1p(-p)), is_valid & is_small,
                                       [&](Value k) { return (n - k + 1) * p / (k * (1 - p)); });

  const Value whole = floor(mean);
  const Value part = mean - whole;
  // Up to a factor, the probability is that of two Poisson counts, of successes and of failures.
  const auto log_weight = [&](Value excess) {
    return log_poisson_density(abs(whole + excess), mean, part - excess) +
           log_poisson_density(abs(n - (whole + excess)), n - mean, excess - part);
  };
  const Value at_mode = log_weight(floor(part + p));
  const Value deviation = sqrt(mean * (1 - p));
  const Value b = fma(deviation, 2.53, 1.15);
  const Hat hat{fma(b, 0.0248, fma(p, 0.01, -0.0873)), b, (2.83 + 5.1 / b) * deviation};
  const Value rarer = attempts.first_accepted(is_valid & !is_small, min(few, n), [&](const auto& words) {
    const auto [place, log_height] = hat.draw(attempts, words);
    const Value excess = floor(place + (part + 0.5));
    const Value k = whole + excess;
    return std::pair{k, (k >= 0) & (k <= n) & (log_height <= log_weight(excess) - at_mode)};
  });
  return select(is_valid, select(probability > 0.5, n - rarer, rarer), NAN);
}

}  // namespace isobit::math
