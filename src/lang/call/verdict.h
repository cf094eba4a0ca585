#pragma once

#include "lang/call/call.h"

// The launches of a call report their faults in one word, the status. A launch does nothing if an earlier one has
// failed, so the host need not wait for each. It reads the status before it relies on what they have computed.
namespace isobit::lang {

/// Whether a phase's launches can look at the status themselves. Threads that meet at a barrier could not agree on it.
bool can_heed_status(const Program& program, const Phase& phase);

/// Waits for the launches that may have failed, and gives the first fault.
std::optional<Fault> read_status(KernelCall& call);
[[noreturn]] void raise_fault(const KernelCall& call, const Fault& fault);

inline void await_verdict(KernelCall& call) {
  if (const std::optional<Fault> fault = read_status(call)) raise_fault(call, *fault);
}

}  // namespace isobit::lang
