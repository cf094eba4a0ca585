#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace isobit {

/// The base of everything isobit throws. The library and its arrays stay usable afterwards.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A shape, an argument or a file's contents make no sense.
struct ValueError : Error {
  using Error::Error;
};

/// An axis is out of range or repeated.
struct AxisError : ValueError {
  using ValueError::ValueError;
};

/// An op does not take this dtype.
struct TypeError : Error {
  using Error::Error;
};

/// An index is out of range.
struct IndexError : Error {
  using Error::Error;
};

/// An integer does not fit the dtype it has to take.
struct OverflowError : Error {
  using Error::Error;
};

/// A device is unknown, missing or failing, or operands live on different devices.
struct DeviceError : Error {
  using Error::Error;
};

struct OutOfMemoryError : Error {
  using Error::Error;
};

/// A kernel's tile programs pass a variable to each other.
struct RaceError : Error {
  using Error::Error;
};

/// The operating system refused to read or write a file.
struct FileError : Error {
  FileError(const std::string& message, std::error_code cause) : Error(message), code(cause) {}
  std::error_code code;
};

/// A bug in isobit.
struct InternalError : Error {
  using Error::Error;
};

}  // namespace isobit
