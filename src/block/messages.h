#pragma once

#include "block/fields.h"

// The two ways in which the groups of one launch pass elements to each other. Both send them as uint32 words.
namespace isobit::block {

constexpr int words_of(DType dtype) { return (itemsize(dtype) + 3) / 4; }

inline Fields to_words(const Fields& element) {
  Fields words;
  for (const Value field : element) {
    const Value whole = is_float(field.dtype()) ? number_bits(field, bits_dtype(field.dtype())) : bits(field);
    for (int part = 0; part < words_of(field.dtype()); ++part) words.push_back(convert(whole >> (32 * part), uint32));
  }
  return words;
}

inline Fields from_words(const Fields& words, const Fields& model) {
  Fields element;
  auto word = words.begin();
  for (const Value field : model) {
    const DType dtype = bits_dtype(field.dtype());
    Value whole = convert(*word++, dtype);
    if (dtype == uint64) whole = whole | (convert(*word++, dtype) << 32);
    element.push_back(bitcast(whole, field.dtype()));
  }
  return element;
}

/// Passes elements between the groups of one launch, through a buffer that starts as zeros. Each word carries 32 bits
/// and a mark that it has arrived, so no fence is needed. A group may wait only for earlier ones, and for those of
/// its cluster.
class Mailbox {
 public:
  /// `memory` is that buffer, of uint64. The words of an element lie `spacing` apart.
  Mailbox(ir::Builder& builder, int memory, int spacing = 1);

  /// The words that an element takes.
  static int words(const Fields& element);

  /// Each word is posted at most once.
  void post(Value first_word, const Fields& element, Value guard) const;
  /// Waits for an element. Where the guard fails, it gives `otherwise` at once.
  Fields await(Value first_word, Value guard, const Fields& otherwise) const;

  struct Expected {
    Value first_word;
    Value guard;
  };
  /// The same for several elements, whose loads are in flight together.
  std::vector<Fields> await_all(std::span<const Expected> elements, const Fields& otherwise) const;

 private:
  ir::Builder& builder_;
  int memory_;
  int spacing_;
};

/// Elements that the groups of a cluster have given each other, in shared memory. See ir::Opcode::share.
class ClusterStaging {
 public:
  /// Slot k·size + j gets the element of group j's threads from k·size on, which must agree.
  ClusterStaging(const Fields& element, int size, int slots);

  Fields at(Value slot) const;

 private:
  Fields model_;
  /// There is one for each word of an element.
  std::vector<int> memories_;
};

}  // namespace isobit::block
