#pragma once

#include "isobit/error.h"

namespace isobit::linalg {

/// A matrix is singular, is not positive definite, or has the wrong shape.
struct LinAlgError : ValueError {
  using ValueError::ValueError;
};

}  // namespace isobit::linalg
