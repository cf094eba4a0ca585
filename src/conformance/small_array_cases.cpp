#include "conformance/suite.h"
#include "isobit/isobit.h"

namespace isobit::conformance {
namespace {

using lang::SmallArray;

Array small_matrices(In x) {
  const Kernel factor("factor", [](lang::Buffer m) {
    const lang::Buffer out = lang::full({m.dim(0), 4, 3}, 0, m.dtype());
    lang::parallel_for(m.dim(0), [&](const lang::Value& p) {
      const SmallArray own = load(m, {p});
      const auto [u, s, vh] = svd(own);
      store(out, {p}, lang::concat({matmul(u, vh), lang::stack({s * det(own)})}));
    });
    output(out);
  });
  return factor(x.tame({101, 3, 3}))[0];
}

Array local_arrays(In x) {
  const Kernel deal("deal", [](lang::Buffer values, lang::Buffer bins) {
    const lang::Buffer next = lang::table({4}, {19, 0, 7, 7}, int32);
    const lang::Buffer out = lang::full({values.dim(0)}, 0, values.dtype());
    lang::parallel_for(values.dim(0), [&](const lang::Value& i) {
      const lang::Buffer totals = lang::full({20}, 1, values.dtype());
      lang::serial_for(values.dim(1), [&](const lang::Value& j) { totals(next(bins(i, j))) += values(i, j); });
      out(i) = sum(load(totals));
    });
    output(out);
  });
  return deal(x.tame({101, 9}), x.indices({101, 9}, 4))[0];
}

}  // namespace

CaseGroup small_array_cases() {
  return {"small_arrays",
          {{"small_matrices", {float32, float64}, small_matrices}, {"local_arrays", {float32}, local_arrays}}};
}

}  // namespace isobit::conformance
