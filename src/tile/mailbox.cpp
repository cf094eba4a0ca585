#include "tile/mailbox.h"

namespace isobit::tile {
namespace {

constexpr uint64_t arrived = uint64_t{1} << 32;

/// As uint32.
Fields to_words(const Fields& element) {
  Fields words;
  for (const Value field : element) {
    const Value whole = is_float(field.dtype()) ? number_bits(field, bits_dtype(field.dtype())) : bits(field);
    for (int part = 0; part < Mailbox::words_of(field.dtype()); ++part) words.push_back(convert(whole >> (32 * part), uint32));
  }
  return words;
}

Fields from_words(const Fields& words, const Fields& model) {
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

}  // namespace

Mailbox::Mailbox(ir::Builder& builder)
    : builder_(builder), memory_(builder.declare({.space = ir::Memory::Space::global, .dtype = uint64, .is_mailbox = true})) {}

int Mailbox::words(const Fields& element) {
  int count = 0;
  for (const Value field : element) count += words_of(field.dtype());
  return count;
}

void Mailbox::post(Value first_word, const Fields& element, Value guard) const {
  int next = 0;
  for (const Value word : to_words(element)) builder_.store({memory_, first_word + next++, {}, guard}, convert(word, uint64) | arrived);
}

Fields Mailbox::await(Value first_word, Value guard, const Fields& otherwise) const {
  const FieldsVariable received(Fields(words(otherwise), builder_.constant({uint64}, 0)));
  const auto is_pending = [&] {
    Fields latest(words(otherwise));
    Value marks = builder_.constant({uint64}, arrived);
    for (int word = 0; word < length(latest); ++word) {
      latest[word] = builder_.load({memory_, first_word + word, {}, guard});
      marks = marks & latest[word];
    }
    received.set(latest);
    return guard & (marks == 0);
  };
  builder_.while_loop(is_pending, [] {});
  const Fields parts = per_field([](Value word) { return convert(word, uint32); }, received.get());
  return choose(guard, from_words(parts, otherwise), otherwise);
}

Fields exchanged_in_cluster(const Fields& element, int size, int threads) {
  return from_words(per_field([&](Value word) { return exchange_groups(word, size, threads); }, to_words(element)), element);
}

}  // namespace isobit::tile
