#include "block/messages.h"

namespace isobit::block {
namespace {

constexpr uint64_t arrived = uint64_t{1} << 32;

}  // namespace

Mailbox::Mailbox(ir::Builder& builder, int memory, int spacing)
    : builder_(builder), memory_(memory), spacing_(spacing) {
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
    builder_.store({memory_, first_word + spacing_ * next++, {}, guard}, convert(word, uint64) | arrived);
}

Fields Mailbox::await(Value first_word, Value guard, const Fields& otherwise) const {
  return await_all(std::array{Expected{first_word, guard}}, otherwise)[0];
}

std::vector<Fields> Mailbox::await_all(std::span<const Expected> elements, const Fields& otherwise) const {
  std::vector<FieldsVariable> received;
  while (received.size() < elements.size())
    received.emplace_back(Fields(words(otherwise), builder_.constant({uint64}, 0)));
  const auto is_pending = [&] {
    Value any_is_missing;
    for (int i = 0; i < length(elements); ++i) {
      const auto [first_word, guard] = elements[i];
      Fields latest(words(otherwise));
      Value marks = builder_.constant({uint64}, arrived);
      for (int word = 0; word < length(latest); ++word) {
        latest[word] = builder_.load({memory_, first_word + spacing_ * word, {}, guard});
        marks = marks & latest[word];
      }
      received[i].set(latest);
      const Value is_missing = guard & (marks == 0);
      any_is_missing = i == 0 ? is_missing : any_is_missing | is_missing;
    }
    return any_is_missing;
  };
  builder_.while_loop(is_pending, [] {});
  std::vector<Fields> results(elements.size());
  for (int i = 0; i < length(elements); ++i) {
    const Fields parts = per_field([](Value word) { return convert(word, uint32); }, received[i].get());
    results[i] = choose(elements[i].guard, from_words(parts, otherwise), otherwise);
  }
  return results;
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
