#include "graph/checks.h"

#include <array>

#include "base/check.h"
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

class StoreChecks final : public runtime::Doubts {
 public:
  void launch() const override {
    SmallVector<Node*> faults;
    checks.list_pending(faults);
    for (Node* fault : faults) evaluate(std::array{fault});
  }
  void settle() const override { checks.require_passed("; the store changed nothing"); }

  Checks checks;
};

}  // namespace

Checks::Checks(const char* op, Ref fault) {
  // It would have those of its indices, which the array that it is for has too.
  const auto held = fault.node->device.lock();
  fault.node->checks = {};
  auto check = std::make_shared<Check>();
  check->op = op;
  check->fault = std::move(fault);
  list_ = std::make_shared<const List>(List{std::move(check)});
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
  if (count > most_checks) *this = Checks("index", first_fault());
}

Ref Checks::first_fault() const {
  Ref first = list_->front()->fault;
  for (const std::shared_ptr<Check>& check : std::span(*list_).subspan(1))
    first = apply(math::first_fault_op, {first, check->fault}, math::fault_dtype);
  return first;
}

Checks Checks::unless_failed(const Checks& other) const {
  if (empty() || other.empty()) return *this;
  return {list_->front()->op, apply(math::unless_fault_op, {first_fault(), other.first_fault()}, math::fault_dtype)};
}

void Checks::list_pending(SmallVector<Node*>& nodes) const {
  if (empty()) return;
  for (const std::shared_ptr<Check>& check : *list_) {
    if (check->fault.node->kind != Node::Kind::stored) nodes.push_back(check->fault.node.get());
  }
}

void Checks::make_room() {
  SmallVector<Node*> pending;
  list_pending(pending);
  if (empty() || length(*list_) < most_checks || !pending.empty()) return;
  *this = Checks("index", first_fault());
  evaluate(list_->front()->fault);
}

void Checks::require_passed(const char* consequence) const {
  if (empty()) return;
  for (const std::shared_ptr<Check>& check : *list_) {
    if (check->has_passed) continue;
    const auto words = read<std::array<uint64_t, 2>>(check->fault);
    if (words[0] != 0) math::IndexedAxis::from_word(words[0]).refuse(check->op, words[1], consequence);
    check->has_passed = true;
  }
}

Checks checks_of(std::span<const Ref> arrays) {
  Checks all;
  for (const Ref& array : arrays) all.add(array.node->checks);
  return all;
}

Checks doubted_checks(const runtime::Doubts* doubts) {
  return doubts != nullptr ? static_cast<const StoreChecks*>(doubts)->checks : Checks();
}

void make_room_for_a_report(runtime::Device& device) {
  if (device.doubts != nullptr) static_cast<StoreChecks&>(*device.doubts).checks.make_room();
}

void report_at_next_wait(const Checks& checks, runtime::Device& device) {
  if (checks.empty()) return;
  const auto held = device.lock();
  if (device.doubts == nullptr) device.doubts = std::make_unique<StoreChecks>();
  make_room_for_a_report(device);
  static_cast<StoreChecks&>(*device.doubts).checks.add(checks);
}

}  // namespace isobit::graph
