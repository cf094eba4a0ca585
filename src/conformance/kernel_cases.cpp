#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

using lang::Buffer;
using lang::Value;

/// A thread reads back what it has stored, as many times as the data says.
Array walks(In x) {
  const Kernel walk("walk", [](Buffer start, Buffer steps) {
    const Buffer path = lang::full({start.dim(0), 9}, 0, start.dtype());
    lang::parallel_for(start.dim(0), [&](Value k) {
      path(k, 0) = start(k);
      lang::serial_for(steps(k), [&](Value i) {
        const Value here = path(k, i);
        lang::if_then(here < 1, [&] { path(k, i + 1) = 2 * here + 1; }, [&] { path(k, i + 1) = sin(here); });
      });
    });
    lang::output(path);
  });
  return walk(x.tame({1001}), x.indices({1001}, 9))[0];
}

Array loop_total(In x) {
  const Kernel energy("energy", [](Buffer values) {
    lang::Variable total(lang::astype(0, values.dtype()));
    lang::parallel_for(values.dim(0), [&](Value i) { total += values(i) * values(i); });
    lang::output(total);
  });
  return energy(x.tame({300'001}))[0];
}

Array loop_product(In x) {
  const Kernel growth("growth", [](Buffer rates) {
    lang::Variable total(lang::astype(1, rates.dtype()));
    lang::parallel_for(rates.dim(0), [&](Value i) { total *= 1 + rates(i) / 1024; });
    lang::output(total);
  });
  return growth(x.tame({5001}))[0];
}

/// The message of the first iteration that fails.
Array loop_assertion(In x) {
  const Kernel bounded("bounded", [](Buffer values) {
    lang::parallel_for(values.dim(0), [&](Value i) {
      lang::assert_that((i < 700) | (values(i) < values(i >> 1)), "{} at {}", values(i), i);
    });
  });
  const Array values = x.tame({2001});
  std::string text = "failure: ";
  try {
    bounded(values);
  } catch (const AssertionError& error) {
    text += error.what();
  }
  return from_bytes(std::as_bytes(std::span(text)), {std::ssize(text)}, uint8, values.device());
}

Array loop_scatter(In x) {
  const Kernel histogram("histogram", [](Buffer weights, Buffer bins) {
    const Buffer totals = lang::full({50}, 0, weights.dtype());
    lang::parallel_for(weights.dim(0), [&](Value i) { totals(bins(i)) += weights(i); });
    lang::output(totals);
  });
  return histogram(x.tame({1500}), x.indices({1500}, 50))[0];
}

/// One thread runs all the iterations, and the total still follows the tree order.
Array loop_in_order(In x) {
  const Kernel smooth("smooth", [](Buffer values) {
    lang::Variable total(lang::astype(0, values.dtype()));
    lang::parallel_for({1, values.dim(0)}, [&](Value i) {
      values(i) = values(i - 1) * 0.5 + values(i);
      total += values(i);
    });
    values(0) = total;
  });
  Array values = x.tame({1001});
  smooth(values);
  return values;
}

/// The host runs the outer loop, and launches the inner one.
Array loop_of_sweeps(In x) {
  const Kernel cool("cool", [](Buffer heat) {
    lang::parallel_for(
        3, [&](Value step) { lang::parallel_for(heat.dim(0), [&](Value i) { heat(i) = heat(i) * 0.75 + step; }); });
  });
  Array heat = x.tame({30'001});
  cool(heat);
  return heat;
}

/// Only a check at run time can show that a permutation keeps the iterations apart.
Array loop_checked(In x) {
  const Kernel relax("relax", [](Buffer values, Buffer order) {
    lang::parallel_for(order.dim(0), [&](Value i) {
      lang::Variable value(values(order(i)));
      lang::serial_for(100, [&](Value /*step*/) { value = value * 0.99 + 0.01; });
      values(order(i)) = value;
    });
  });
  Array values = x.tame({1001});
  relax(values, arange(1001, {int64, values.device()}) * 10 % 1001);
  return values;
}

/// Each particle takes a slot in its cell while there is room.
Array loop_counters(In x) {
  const Kernel enlist("enlist", [](Buffer values, Buffer cells) {
    const Buffer count = lang::full({40}, 0, int32);
    const Buffer members = lang::full({40, 30}, 0, values.dtype());
    lang::parallel_for(cells.dim(0), [&](Value p) {
      const Value cell = cells(p);
      lang::if_then(count(cell) < 30, [&] {
        members(cell, count(cell)) = values(p);
        count(cell) += 1;
      });
    });
    lang::output(members);
  });
  return enlist(x.tame({1200}), x.indices({1200}, 40))[0];
}

/// The second call fails at its last index, and its journal undoes the stores before that.
Array loop_undone(In x) {
  const Kernel poke("poke", [](Buffer values, Buffer places) {
    lang::parallel_for(places.dim(0), [&](Value i) { values(places(i)) = values(places(i)) * 3; });
  });
  Array values = x.tame({40'000}) + 1;
  poke(values, x.indices({5}, 3));
  try {
    poke(values, arange(5, {int64, values.device()}) * 10'000);
  } catch (const IndexError&) {
    return values;
  }
  return -values;
}

/// Runs one program, whose result is a square tile.
Array on_tiles(In x, tile::Threads threads, std::int64_t side, const std::function<Value(Buffer, Buffer)>& compute) {
  const Kernel kernel("tiles", [&](Buffer a, Buffer b) {
    const Buffer out = lang::full({side, side}, 0, a.dtype());
    tile::programs({1}, threads, [&](const lang::Indices& /*at*/) {
      tile::store(out, {0, 0}, lang::astype(compute(a, b), a.dtype()));
    });
    lang::output(out);
  });
  return kernel(x.tame({128, 128}), x.tame({128, 128}, 1))[0];
}

Array tile_reductions(In x) {
  return on_tiles(x, {}, 64, [](Buffer a, Buffer /*b*/) {
    const Value values = tile::load(a, {70, 3}, {64, 64}, {.clip = true});
    return (values - tile::max(values, 0, true)) * tile::sum(values, 1, true);
  });
}

Array tile_slices(In x) {
  return on_tiles(x, {2, 64}, 64, [](Buffer a, Buffer b) {
    const Value wide = tile::load(a, {0, 0}, {64, 128}, {.layout = tile::mfma({64, 128}, {2, 1})});
    return tile::extract_slice(wide, {0, 64}, {64, 64}) + tile::transpose(tile::load(b, {0, 0}, {64, 64}));
  });
}

/// Programs add the prefixes of gathered elements into bins that they share.
Array tile_bins(In x) {
  const Kernel binned("binned", [](Buffer values, Buffer places) {
    const Buffer bins = lang::full({64}, 0, values.dtype());
    tile::programs({places.dim(0)}, {}, [&](const lang::Indices& at) {
      const Value picks = tile::reshape(tile::load(places, {at[0], 0}, {256}), {4, 64});
      const Value sums = tile::cumulative_sum(values(picks), 1);
      const Value peaks = tile::take_along_axis(sums, tile::argmax(sums, 1, true));
      tile::scatter_add(bins, {picks % 64}, sums - peaks, {.mask = picks % 5 > 0});
    });
    lang::output(bins);
  });
  return binned(x.tame({1001}), x.indices({24, 256}, 1001))[0];
}

Case dot_case(std::string name, std::vector<DType> dtypes, tile::Threads threads, const tile::MaybeLayout& layout) {
  const auto multiply = [layout](Buffer a, Buffer b) {
    const DType dtype = a.dtype() == bfloat16 ? float32 : a.dtype();
    const Value accumulators = lang::astype(tile::load(a, {64, 64}, {64, 64}, {.layout = layout}), dtype);
    return tile::dot(tile::load(a, {0, 0}, {64, 32}), tile::load(b, {0, 0}, {32, 64}), accumulators);
  };
  return {std::move(name), std::move(dtypes), [=](In x) { return on_tiles(x, threads, 64, multiply); }};
}

}  // namespace

CaseGroup kernel_cases() {
  const std::vector floats{bfloat16, float32, float64};
  return {"kernels",
          {{"loop_walks", floats, walks},
           {"loop_total", {int64, float32, float64}, loop_total},
           {"loop_product", {float32}, loop_product},
           {"loop_assertion", {float32}, loop_assertion},
           {"loop_scatter", {float32}, loop_scatter},
           {"loop_in_order", {float32}, loop_in_order},
           {"loop_of_sweeps", {float32}, loop_of_sweeps},
           {"loop_checked", {float32}, loop_checked},
           {"loop_counters", {float32}, loop_counters},
           {"loop_undone", {float32}, loop_undone},
           {"tile_reductions", floats, tile_reductions},
           {"tile_slices", {int8, float32}, tile_slices},
           {"tile_bins", {bfloat16, float32}, tile_bins},
           dot_case("dot", {int32, bfloat16, float32, float64}, {8, 32}, {}),
           dot_case("dot_mma", {float32}, {4, 32}, tile::mma({64, 64}, {2, 2})),
           dot_case("dot_mfma_16", floats, {4, 64}, tile::mfma({64, 64}, {2, 2}, 16)),
           dot_case("dot_mfma_32", {float32}, {2, 64}, tile::mfma({64, 64}, {1, 2}, 32))}};
}

}  // namespace isobit::conformance
