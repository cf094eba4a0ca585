#include "conformance/suite.h"

namespace isobit::conformance {

CaseGroup linalg_cases() {
  CaseGroup group{"linalg", {}};
  for (const std::vector<Case>& family :
       {triangular_cases(), orthogonal_cases(), spectral_cases(), plain_linalg_cases()})
    group.cases.insert(group.cases.end(), family.begin(), family.end());
  return group;
}

}  // namespace isobit::conformance
