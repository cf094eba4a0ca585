#include "isobit/elementwise.h"
#include "isobit/sequences.h"
#include "ops/arguments.h"

namespace isobit::nn {

std::vector<Array> cond(const Array& condition, const Branch& if_true, const Branch& if_false) {
  require(condition.size() == 1, "cond: the condition has the shape {}; give one element, or use where",
          condition.shape());
  const Array chooses = astype(reshape(condition, {}), bool_);
  std::vector<Array> results = if_true();
  const std::vector<Array> others = if_false();
  require(results.size() == others.size(), "cond: the branches give {} and {} arrays; make them give as many",
          results.size(), others.size());
  for (int i = 0; i < length(results); ++i) {
    require(results[i].shape() == others[i].shape() && results[i].dtype() == others[i].dtype(),
            "cond: result {} is {} {} in one branch, and {} {} in the other; give it one dtype and shape", i,
            results[i].dtype(), results[i].shape(), others[i].dtype(), others[i].shape());
    results[i] = where(chooses, results[i], others[i]);
  }
  return results;
}

}  // namespace isobit::nn
