#include "graph/checks.h"

#include <array>
#include <utility>

#include "base/check.h"
#include "base/threads.h"
#include "graph/evaluate.h"
#include "graph/record.h"
#include "math/indices.h"

namespace isobit::graph {

struct Check {
  const char* op;
  Ref fault;
  std::atomic<bool> has_passed = false;
};

namespace {

/// Past this, they are merged on the device, so a loop that never reads holds no more.
constexpr int most_checks = 8;

thread_local std::vector<Ref>* collected = nullptr;

}  // namespace

Checks::Collector::Collector(std::vector<Ref>& faults) : outer_(std::exchange(collected, &faults)) {}

Checks::Collector::~Collector() { collected = outer_; }

Checks::Checks(const char* op, Ref fault) {
  if (collected != nullptr) collected->push_back(fault);
  list_ = list_of(op, std::move(fault));
}

std::shared_ptr<const Checks::List> Checks::list_of(const char* op, Ref fault) {
  // It would have those of its indices, which the array that it is for has too.
  const auto held = fault.node->device.lock();
  fault.node->checks = {};
  auto check = std::make_shared<Check>();
  check->op = op;
  check->fault = std::move(fault);
  return std::make_shared<const List>(List{std::move(check)});
}

void Checks::join(const Checks& later) {
  const auto is_open = [](const std::shared_ptr<Check>& check) { return !check->has_passed; };
  if (list_ == nullptr && std::ranges::all_of(*later.list_, is_open)) {
    list_ = later.list_;
    return;
  }
  List all;
  if (list_ != nullptr) std::ranges::copy_if(*list_, std::back_inserter(all), is_open);
  for (const std::shared_ptr<Check>& check : *later.list_) {
    if (is_open(check) && std::ranges::find(all, check) == all.end()) all.push_back(check);
  }
  const int count = length(all);
  list_ = count > 0 ? std::make_shared<const List>(std::move(all)) : nullptr;
  if (count > most_checks) list_ = list_of("index", first_fault());
}

Ref Checks::first_fault() const {
  Ref first = list_->front()->fault;
  for (const std::shared_ptr<Check>& check : std::span(*list_).subspan(1))
    first = apply(math::first_fault_op, {first, check->fault}, math::fault_dtype);
  return first;
}

Checks Checks::unless_failed(const Checks& other) const {
  if (empty() || other.empty()) return *this;
  Checks left;
  left.list_ = list_of(list_->front()->op,
                       apply(math::unless_fault_op, {first_fault(), other.first_fault()}, math::fault_dtype));
  left.storers_ = storers_;
  return left;
}

void Checks::list_pending(SmallVector<Node*>& nodes) const {
  if (empty()) return;
  for (const std::shared_ptr<Check>& check : *list_) {
    if (check->fault.node->kind != Node::Kind::stored) nodes.push_back(check->fault.node.get());
  }
}

void Checks::note_store() { storers_ |= calling_thread()->bit; }

void Checks::require_passed() const {
  if (empty()) return;
  for (const std::shared_ptr<Check>& check : *list_) {
    if (check->has_passed) continue;
    const auto words = read<std::array<uint64_t, 2>>(check->fault);
    if (words[0] != 0) math::IndexedAxis::from_word(words[0]).refuse(check->op, words[1]);
    check->has_passed = true;
  }
}

Checks checks_of(std::span<const Ref> arrays) {
  Checks all;
  for (const Ref& array : arrays) all.add(array.node->checks);
  return all;
}

}  // namespace isobit::graph
