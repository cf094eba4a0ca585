#pragma once

#include <map>

#include "lang/lower/frame.h"

namespace isobit::lang {

/// A phase's local arrays, in each thread's own memory. The lanes of one element lie side by side.
class LocalArrays {
 public:
  LocalArrays(Frame& frame, int lanes) : frame_(frame), lanes_(lanes) {}

  /// Makes a `load_local` or a `store_local`. A store counts where `mask` holds, or everywhere if that is absent.
  void access(Id id, ir::Value mask);

 private:
  ir::Address address_of(const Statement& access);

  Frame& frame_;
  int lanes_;
  std::map<int, int> memories_;
};

}  // namespace isobit::lang
