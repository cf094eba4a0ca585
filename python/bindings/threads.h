#pragma once

#include <string>

// Both need the GIL.
namespace isobit::python {

/// The file and line of the innermost Python call from outside this package.
std::string calling_line();

/// Tells the library when the calling thread ends, which must be before a `join` of it returns.
void watch_for_thread_end();

}  // namespace isobit::python
