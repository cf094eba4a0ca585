#pragma once

#include <string>
#include <utility>
#include <vector>

#include "isobit/error.h"
#include "isobit/lang.h"

namespace isobit {

/// A kernel's `assert_that` has failed.
struct AssertionError : Error {
  using Error::Error;
};

}  // namespace isobit

// How the body of a kernel prints and asserts. A format has the syntax of std::format, and its values are numbers.
namespace isobit::lang {

/// Writes to std::cout when the call ends, in the order of the iterations. Like std::print, it adds no newline.
void print(std::string format, const std::vector<Value>& values);
template <std::convertible_to<Value>... Values>
void print(std::string format, const Values&... values) {
  lang::print(std::move(format), std::vector<Value>{static_cast<Value>(values)...});
}

/// Unless the condition holds, the call stops here with an AssertionError, and changes no array. Of several iterations
/// that fail, it reports the first.
void assert_that(const Value& condition, std::string format, const std::vector<Value>& values);
template <std::convertible_to<Value>... Values>
void assert_that(const Value& condition, std::string format = "an assertion has failed", const Values&... values) {
  lang::assert_that(condition, std::move(format), std::vector<Value>{static_cast<Value>(values)...});
}

}  // namespace isobit::lang
