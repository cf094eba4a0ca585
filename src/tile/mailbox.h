#pragma once

#include "tile/fields.h"

namespace isobit::tile {

/// Passes elements between the groups of one launch, through a buffer that starts as zeros. Each word carries 32 bits
/// and a mark that it has arrived, so no fence is needed. A group may wait for earlier ones alone.
class Mailbox {
 public:
  /// Declares the buffer, which is the launch's last.
  explicit Mailbox(ir::Builder& builder);

  /// The words that a field takes.
  static constexpr int words_of(DType dtype) { return (itemsize(dtype) + 3) / 4; }
  static int words(const Fields& element);

  /// Each word is posted at most once.
  void post(Value first_word, const Fields& element, Value guard) const;
  /// Hints that this word will be used soon. Other data has long pushed it out of the caches.
  void prefetch(Value word) const { builder_.prefetch(memory_, word); }
  /// Waits for an element. Where the guard fails, it gives `otherwise` at once.
  Fields await(Value first_word, Value guard, const Fields& otherwise) const;

 private:
  ir::Builder& builder_;
  int memory_;
};

/// Gives thread t the element of its `ir::asked_group` in this cluster. A group's threads all hold the same one.
Fields exchanged_in_cluster(const Fields& element, int size);

}  // namespace isobit::tile
