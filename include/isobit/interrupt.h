#pragma once

#include <exception>

// For language bindings, whose programs outlive a Ctrl-C. A C++ program just ends.
namespace isobit::detail {

/// Work has stopped early, and every array is as it was. It is no Error, so that nothing takes it for a fault.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

/// From now on, a SIGINT that is being listened for stops the calling thread's work, if `is_unhandled` then says so.
/// Null ends that.
void heed_sigint(bool (*is_unhandled)());
/// Listens for SIGINT, and passes it on to the present handler. Installing any handler ends that.
void listen_for_sigint();
/// Throws Interrupted if the calling thread should stop.
void stop_if_interrupted();

/// Stops the work of all other threads for good, and waits for whatever must not run while the process exits.
void prepare_for_exit() noexcept;

}  // namespace isobit::detail
