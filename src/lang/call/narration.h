#pragma once

#include <set>

#include "lang/call/call.h"
#include "lang/messages.h"

// How a call prints, and finds its first failure, whatever the schedules of its loops.
//
// The launches that do a phase's work leave its prints out, and only note that some iteration has failed. The messages
// come from a narration, which is a rehearsal ahead of those launches. A phase is narrated if it prints, or if it has
// failed in an earlier attempt at the call.
namespace isobit::lang {

/// What outlasts the attempts at one call.
struct Narrator {
  /// The call must be undone, and made again.
  struct Again : std::exception {};

  explicit Narrator(std::vector<Message>& output) : messages(output) {}
  void begin_attempt() {
    messages.clear();
    runs = 0;
  }

  std::vector<Message>& messages;
  /// How many runs of phases the attempt has begun.
  int64_t runs = 0;
  /// The runs that have failed, or have run out of fuel, by their numbers.
  std::set<int64_t> suspects;
  /// An iteration after the first that fails may never end. So in a phase that can stop, each has only so much fuel,
  /// and this factor grows whenever that proves too little.
  int64_t fuel_factor = 1;
};

/// The narration of one run of a phase.
class Narration {
 public:
  Narration(KernelCall& call, const CallScope& scope, const Phase& phase);

  bool is_needed() const { return is_needed_; }
  /// The fuel of a launch in this role, where that of a rehearsal that speculates is `usual`.
  int64_t fuel(const Role& role, int64_t usual) const;

  /// Makes the buffers of a launch.
  void prepare(int64_t groups);
  graph::Ref& storage_for(BufferKind kind) { return buffers_.at(kind); }
  /// Takes the launch's messages, and throws if the last is a failure. Returns false if it must be launched again.
  bool finish();
  /// The failed check of an index that has ended the narration, as a status; or else 0.
  uint64_t status() const { return status_; }

  /// Is told that a launch has reported a fault, and throws Again unless that one is known to be the first.
  void suspect(const Fault& fault) const;

 private:
  void read_messages(std::span<const int64_t> lengths) const;

  KernelCall& call_;
  const CallScope& scope_;
  int64_t run_;
  bool can_stop_ = false;
  bool is_needed_;
  /// Where each group's stretch of the transcript starts, and where the last one ends.
  std::vector<int64_t> stretches_;
  std::map<BufferKind, graph::Ref> buffers_;
  uint64_t status_ = 0;
};

Role narrating_role(const CallScope& scope, const Phase& phase);
bool may_print(const CallFacts& call, const Phase& phase);
/// Whether a call with these facts may reach a print or a stop in [first, last).
bool may_report(const CallFacts& call, Id first, Id last);

}  // namespace isobit::lang
