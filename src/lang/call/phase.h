#pragma once

#include "lang/call/logs.h"

namespace isobit::ops {

/// The launches of one run of a phase that is not expanded.
class Step {
 public:
  /// Compiles and allocates. Unless the schedule has logs or checks, nothing but a launch can fail after that.
  Step(KernelCall& call, Journal& journal, const Scope& scope, const lang::Phase& phase, Shape counts,
       Schedule schedule);

  void run();

 private:
  struct Launch {
    lang::Role::Pass pass;
    const lang::Lowered* lowered;
    runtime::Runnable kernel;
    int64_t groups;
    int64_t chunk;
    bool is_serial;
  };

  Launch prepare(const lang::Role& role) const;
  double work() const;
  double entries_needed(const Launch& launch, int array) const;
  void allocate(const Launch& launch, const lang::Port& port);
  /// Null unless the step has allocated it.
  const graph::Ref* find(lang::Port::Source source, int number) const;

  uint64_t word_for(const Launch& launch, const lang::Word& word, const Logs& logs) const;
  graph::Ref buffer_for(const Launch& launch, const lang::Port& port, const Logs& logs) const;
  void start(const Launch& launch, const Logs& logs) const;
  [[noreturn]] void raise(const lang::Fault& fault) const;

  KernelCall& call_;
  Journal& journal_;
  const Scope& scope_;
  const lang::Phase& phase_;
  Shape counts_;
  Schedule schedule_;
  std::vector<Launch> launches_;
  /// What the launches share.
  std::vector<std::pair<lang::Port, graph::Ref>> buffers_;
};

}  // namespace isobit::ops
