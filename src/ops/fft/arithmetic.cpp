#include "ops/fft/arithmetic.h"

#include "base/platform.h"
#include "block/loops.h"
#include "ops/fft/roots.h"

namespace isobit::fft {
namespace {

using Numbers = std::vector<Number>;

/// A butterfly's sums are cut into runs, since the error of one long chain would exceed that of all other stages.
constexpr int terms_in_run = 8;
static_assert(largest_pile / 2 <= terms_in_run, "an unrolled butterfly has one run");

Number operator+(const Number& a, const Number& b) { return {a.real + b.real, a.imag + b.imag}; }
Number operator-(const Number& a, const Number& b) { return {a.real - b.real, a.imag - b.imag}; }
Number operator*(const Number& a, const Number& w) {
  return {fma(a.real, w.real, -(a.imag * w.imag)), fma(a.imag, w.real, a.real * w.imag)};
}
/// a - i b, and a + i b.
Number minus_i(const Number& a, const Number& b) { return {a.real + b.imag, a.imag - b.real}; }
Number plus_i(const Number& a, const Number& b) { return {a.real - b.imag, a.imag + b.real}; }
/// a · factor + sum, for a real factor.
Number add_multiple(const Number& a, Value factor, const Number& sum) {
  return {fma(a.real, factor, sum.real), fma(a.imag, factor, sum.imag)};
}

Number zero_like(const Number& x) { return {x.real.like(0), x.real.like(0)}; }

Number constant_root(const Roots& roots, int64_t power, Value like) {
  const platform::DefaultFloatMode float_mode;
  const auto [real, imag] = roots(power, like.dtype());
  return {like.like(real), like.like(imag)};
}

/// Results q and p - q share their sums: one over the cosines, and one over the negated sines.
Numbers odd_butterfly(const Numbers& x) {
  const int radix = length(x);
  const Roots roots(radix);
  Numbers sums(1);
  Numbers differences(1);
  Numbers y(radix, x[0]);
  for (int j = 1; j <= radix / 2; ++j) {
    sums.push_back(x[j] + x[radix - j]);
    differences.push_back(x[j] - x[radix - j]);
    y[0] = y[0] + sums[j];
  }
  for (int q = 1; q <= radix / 2; ++q) {
    Number even = x[0];
    Number odd = zero_like(x[0]);
    for (int j = 1; j <= radix / 2; ++j) {
      const Number root = constant_root(roots, j * q % radix, x[0].real);
      even = add_multiple(sums[j], root.real, even);
      odd = add_multiple(differences[j], root.imag, odd);
    }
    y[q] = plus_i(even, odd);
    y[radix - q] = minus_i(even, odd);
  }
  return y;
}

Numbers butterfly(const Numbers& x) {
  if (x.size() == 2) return {x[0] + x[1], x[0] - x[1]};
  if (x.size() != 4) return odd_butterfly(x);
  const Number even_sum = x[0] + x[2];
  const Number even_difference = x[0] - x[2];
  const Number odd_sum = x[1] + x[3];
  const Number odd_difference = x[1] - x[3];
  return {even_sum + odd_sum, minus_i(even_difference, odd_difference), even_sum - odd_sum,
          plus_i(even_difference, odd_difference)};
}

/// One stage among values in registers, which have reached transforms of size `span`. `twiddle(j, k)` may be empty.
Numbers run_stage(const Numbers& x, int radix, int span, const std::function<Number(int, int)>& twiddle) {
  const int count = length(x) / radix;
  Numbers y(x.size());
  for (int k = 0; k < span; ++k) {
    Numbers twiddles(radix);
    for (int j = 1; twiddle && j < radix; ++j) twiddles[j] = twiddle(j, k);
    for (int i = k; i < count; i += span) {
      Numbers inputs{x[i]};
      for (int j = 1; j < radix; ++j) inputs.push_back(twiddle ? x[i + j * count] * twiddles[j] : x[i + j * count]);
      const Numbers outputs = butterfly(inputs);
      for (int q = 0; q < radix; ++q) y[(i - k) * radix + k + q * span] = outputs[q];
    }
  }
  return y;
}

/// Adds element k and the conjugate of its mirror image, and their difference times `turn`.
Number mix_with_image(const Number& own, const Number& image, const Number& turn) {
  const Number sum{own.real + image.real, own.imag - image.imag};
  const Number difference{own.real - image.real, own.imag + image.imag};
  return {fma(difference.real, turn.real, fma(difference.imag, -turn.imag, sum.real)),
          fma(difference.imag, turn.real, fma(difference.real, turn.imag, sum.imag))};
}

Number real_where(Value condition, const Number& x) { return {x.real, select(condition, 0, x.imag)}; }

/// The item's frequency in the whole transform, if that can be other than 0.
Value frequency_in_whole(const Step& step, Value own, const Subsequence& part) {
  if (!part.frequency.exists()) return step.span > 1 ? own : Value();
  return part.frequency + convert(own, part.frequency.dtype()) * part.span;
}

}  // namespace

Number Arithmetic::table_at(Value index) const { return block::load_interleaved(builder_, {table_, index}, 1); }

Number Arithmetic::twiddle(const Subsequence& part, Value index) const {
  if (!part.lane_count.exists()) return table_at(index);
  return block::load_interleaved(builder_, {.memory = table_, .index = index, .guard = part.lane_count}, part.lanes);
}

Number Arithmetic::mapped(const Map& map, const Position& at, const Reader& source) const {
  switch (map.kind) {
    case Map::Kind::swap: {
      const Number x = source(at);
      return {x.imag, x.real};
    }
    case Map::Kind::scale: return math::per_part([&](Value part) { return part * scales_[map.table]; }, source(at));
    case Map::Kind::filter: return source(at) * table_at(at.base + (at.shift + map.table));
    case Map::Kind::chirp: {
      const Value within = min(at.value(), map.size - 1);
      const Number product = source({within}) * table_at(within + map.table);
      if (at.shift >= map.size) return zero_like(product);
      return math::select_number(at.value() < map.size, product, zero_like(product));
    }
    case Map::Kind::separate: {
      const Value k = at.value();
      const Number root = table_at(k + map.table);
      return mix_with_image(source({select(k == map.size, 0, k)}), source({select(k == 0, 0, map.size - k)}),
                            {root.imag, -root.real});
    }
    case Map::Kind::combine: {
      const Value k = at.value();
      const Number root = table_at(k + map.table);
      const auto read = [&](const Position& place) {
        return at.shift > 0 ? source(place) : real_where(k == 0, source(place));
      };
      return mix_with_image(read(at), read({map.size - k}), {root.imag, root.real});
    }
    case Map::Kind::mirror: break;
  }
  const Value k = at.value();
  const Number x = real_where(k == 0, source({min(k, map.size - k)}));
  return {x.real, select(k > map.size / 2, -x.imag, x.imag)};
}

Reader Arithmetic::through(std::span<const Map> maps, Reader source) const {
  for (const Map& map : maps) source = [this, map, source](const Position& at) { return mapped(map, at, source); };
  return source;
}

Number Arithmetic::through(std::span<const Map> maps, const Output& output) const {
  return through(maps, [&](const Position& /*at*/) { return output.value; })(output.position);
}

std::vector<Output> Arithmetic::run(const Step& step, Value item, const Reader& source, const Subsequence& part) const {
  const Step::Block& shape = step.block;
  const auto [rest, inner] = shape.inner > 1 ? block::divide(item, shape.inner) : std::pair(item, item.like(0));
  const auto [outer, own] =
      shape.outer > 1 ? block::divide(rest, step.items_in_a_sequence()) : std::pair(item.like(0), rest);
  const auto in_line = [&, outer = outer, inner = inner](const Position& at, int64_t size) {
    return Position{(outer * size + at.base) * shape.inner + inner, at.shift * shape.inner};
  };
  const Reader read = through(step.maps, [&](const Position& at) { return source(in_line(at, shape.middle)); });
  std::vector<Output> outputs = step.is_loop() ? run_loop(step, own, read, part) : run_unrolled(step, own, read, part);
  for (Output& output : outputs) output.position = in_line(output.position, step.size);
  return outputs;
}

std::vector<Output> Arithmetic::run_unrolled(const Step& step, Value item, const Reader& source,
                                             const Subsequence& part) const {
  const auto [transform, own] = block::divide(item, step.span);
  const Value frequency = frequency_in_whole(step, own, part);
  const int64_t whole_span = part.span * step.span;

  Numbers x(step.pile);
  for (int j = 0; j < step.pile; ++j) x[j] = source({item, j * step.items_in_a_sequence()});
  int span = 1;
  for (const int radix : radices_of(step.pile)) {
    std::function<Number(int, int)> twiddles;
    if (frequency.exists()) {
      twiddles = [&](int j, int k) { return twiddle(part, frequency + (j * span + k) * whole_span); };
    } else if (span > 1) {
      twiddles = [&, roots = Roots(int64_t{span} * radix)](int j, int k) {
        return constant_root(roots, int64_t{j} * k, x[0].real);
      };
    }
    x = run_stage(x, radix, span, twiddles);
    span *= radix;
  }

  const Value first = transform * (step.span * step.pile) + own;
  std::vector<Output> outputs(step.pile);
  for (int q = 0; q < step.pile; ++q) outputs[q] = {{first, q * step.span}, x[q]};
  return outputs;
}

/// The same operations as `odd_butterfly`, for results q and p - q.
std::vector<Output> Arithmetic::run_loop(const Step& step, Value item, const Reader& source,
                                         const Subsequence& part) const {
  const int radix = step.pile;
  const int64_t count = step.size / radix;
  const auto [q, i] = block::divide(item, count);
  const auto [transform, own] = block::divide(i, step.span);
  const Value frequency = frequency_in_whole(step, own, part);
  const auto input = [&, i = i](Value j) {
    const Number element = source({i + j * count});
    if (!frequency.exists()) return element;
    return element * twiddle(part, frequency + convert(j, frequency.dtype()) * (part.span * step.span));
  };

  // The real and imaginary parts of the sums over the cosines, and then of those over the sines.
  const Number x = source({i});
  const Value zero = x.real.like(0);
  const block::FieldsVariable run({x.real, x.imag, zero, zero});
  const block::FieldsVariable totals(block::Fields(4, x.real.like(-0.0)));
  const ir::Variable power(q);
  const Value end = item.like(radix / 2 + 1);
  builder_.for_range(1, end, terms_in_run, [&, q = q](Value start) {
    builder_.for_range(start, min(start + terms_in_run, end), 1, [&](Value j) {
      const Number a = input(j);
      const Number b = input(radix - j);
      const Number root = table_at(power.get() + step.roots);
      const block::Fields before = run.get();
      const Number even = add_multiple(a + b, root.real, {before[0], before[1]});
      const Number odd = add_multiple(a - b, root.imag, {before[2], before[3]});
      run.set({even.real, even.imag, odd.real, odd.imag});
      const Value next = power.get() + q;
      power.set(select(next >= radix, next - radix, next));
    });
    totals.set(block::per_field([](Value total, Value more) { return total + more; }, totals.get(), run.get()));
    run.set(block::Fields(4, zero));
  });

  const block::Fields sums = totals.get();
  const Number cosines{sums[0], sums[1]};
  const Number sines{sums[2], sums[3]};
  const Value first = transform * (step.span * radix) + own;
  return {{{first + q * step.span}, math::select_number(q == 0, cosines, plus_i(cosines, sines))},
          {{first + (radix - q) * step.span}, minus_i(cosines, sines), q != 0}};
}

}  // namespace isobit::fft
