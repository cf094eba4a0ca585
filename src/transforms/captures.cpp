#include "transforms/captures.h"

#include <mutex>
#include <set>
#include <vector>

#include "graph/node.h"

namespace isobit {
namespace {

/// The traces that have captured each array. The mutex also guards each Captures' own list.
struct Captors {
  std::mutex mutex;
  std::map<const Array*, std::set<ops::Captures*>> of;
};

/// It is never destroyed, since static arrays use it in their destructors.
Captors& captors() {
  static auto* const all = new Captors;
  return *all;
}

thread_local ops::Captures* noting_captures = nullptr;

bool is_from_outside(const std::shared_ptr<const graph::Ref>& value) {
  return noting_captures != nullptr && value != nullptr && value->node->tape != runtime::Tape::current_serial();
}

}  // namespace

ops::Captures::Scope::Scope(Captures& captures) {
  noting_captures = &captures;
  ++Array::running_traces;
}

ops::Captures::Scope::~Scope() {
  --Array::running_traces;
  noting_captures = nullptr;
}

ops::Captures::~Captures() {
  finish();
  const std::scoped_lock held(captors().mutex);
  while (!arrays_.empty()) remove(arrays_.begin()->first);
}

bool ops::Captures::finish() {
  // Dropping a value may call a user's deleter, so that waits until the lock is released.
  std::vector<std::shared_ptr<const graph::Ref>> undone;
  const std::scoped_lock held(captors().mutex);
  is_finished_ = true;
  for (auto& [x, update] : arrays_) {
    if (update.array != nullptr)
      undone.push_back(std::exchange(std::exchange(update.array, nullptr)->impl_, std::move(update.old_value)));
  }
  return undone.empty();
}

bool ops::Captures::contains(const Array& x) const {
  if (!x.is_captured_) return false;
  const std::scoped_lock held(captors().mutex);
  return arrays_.contains(&x);
}

ops::Captures::Update& ops::Captures::add(const Array& x) {
  captors().of[&x].insert(this);
  x.is_captured_ = true;
  return arrays_[&x];
}

void ops::Captures::remove(const Array* x) {
  const auto found = captors().of.find(x);
  found->second.erase(this);
  if (found->second.empty()) captors().of.erase(found);
  arrays_.erase(x);
}

void Array::note_read() const {
  if (!is_from_outside(impl_)) return;
  const std::scoped_lock held(captors().mutex);
  noting_captures->add(*this);
}

void Array::note_change() noexcept {
  const bool is_traced = is_from_outside(impl_);
  if (!is_traced && !is_captured_) return;
  const std::scoped_lock held(captors().mutex);
  if (is_traced) {
    if (ops::Captures::Update& first = noting_captures->add(*this); first.array == nullptr) first = {this, impl_};
  }
  const auto found = captors().of.find(this);
  if (found == captors().of.end()) {
    is_captured_ = false;
    return;
  }
  for (ops::Captures* captures : found->second) {
    if (captures != noting_captures) captures->has_changed_ = true;
  }
}

void Array::note_end() const noexcept {
  std::vector<ops::Captures::Update> ended;
  const std::scoped_lock held(captors().mutex);
  const auto found = captors().of.extract(this);
  if (found.empty()) return;
  for (ops::Captures* captures : found.mapped()) {
    if (captures->is_finished_) captures->has_changed_ = true;
    ended.push_back(std::move(captures->arrays_.extract(this).mapped()));
  }
}

}  // namespace isobit
