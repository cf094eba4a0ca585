#include "block/cluster.h"

#include "block/words.h"

namespace isobit::block {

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
