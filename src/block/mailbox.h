#pragma once

#include "block/words.h"

namespace isobit::block {

/// Passes elements between the groups of one launch, through a buffer that starts as zeros. Each word carries 32 bits
/// and a mark that it has arrived, so no fence is needed. A group may wait for earlier ones alone.
class Mailbox {
 public:
  /// `memory` is that buffer, of uint64.
  Mailbox(ir::Builder& builder, int memory);

  /// The words that an element takes.
  static int words(const Fields& element);

  /// Each word is posted at most once.
  void post(Value first_word, const Fields& element, Value guard) const;
  /// Waits for an element. Where the guard fails, it gives `otherwise` at once.
  Fields await(Value first_word, Value guard, const Fields& otherwise) const;

 private:
  ir::Builder& builder_;
  int memory_;
};

}  // namespace isobit::block
