#include "block/messages.h"

namespace isobit::block {
namespace {

constexpr uint64_t arrived = uint64_t{1} << 32;

}  // namespace

Mailbox::Mailbox(ir::Builder& builder, int memory) : builder_(builder), memory_(memory) {
  builder.make_mailbox(memory);
}

int Mailbox::words(const Fields& element) {
  int count = 0;
  for (const Value field : element) count += words_of(field.dtype());
  return count;
}

void Mailbox::post(Value first_word, const Fields& element, Value guard) const {
  int next = 0;
  for (const Value word : to_words(element))
    builder_.store({memory_, first_word + next++, {}, guard}, convert(word, uint64) | arrived);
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

ClusterStaging::ClusterStaging(const Fields& element, int size, int slots) : model_(element) {
  for (const Value word : to_words(element)) {
    memories_.push_back(word.builder().declare({ir::Memory::Space::shared, uint32, slots}));
    word.builder().share(memories_.back(), word, size);
  }
}

Fields ClusterStaging::at(Value slot) const {
  Fields words;
  for (const int memory : memories_) words.push_back(slot.builder().load({memory, slot}));
  return from_words(words, model_);
}

}  // namespace isobit::block
