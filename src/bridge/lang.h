#pragma once

#include "lang/record/precision.h"

// What Python's kernel compiler needs besides isobit/lang.h. It uses the header above as well.
namespace isobit::lang {

/// Sets the place in the user's source that errors at run time name, for what is recorded from here on.
void set_location(std::string location);
/// How many stores to an array have been recorded so far.
int count_stores(const Buffer& array);
/// Lets the block after the current branch use a value, where that branch was taken.
Value escape(const Value& value);
/// Like `where`, but a choice between weak floats is weak, as in Python's `a if condition else b`.
Value weak_where(const Value& condition, const Value& a, const Value& b);
/// Makes a float64 or a complex128 weak, so that it takes the dtype of what it meets.
Value weaken(const Value& value);

/// The call stops here, as at an `assert_that` that fails.
void stop(std::string format, const std::vector<Value>& values);

}  // namespace isobit::lang
