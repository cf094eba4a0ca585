#include "transforms/captures.h"

#include <mutex>
#include <set>
#include <vector>

#include "graph/node.h"

namespace isobit {
namespace {

/// Who has captured each array. The mutex also guards every Captures' own list.
struct Captors {
  std::mutex mutex;
  std::map<const Array*, std::set<ops::Captures*>> of;
};

/// Never destroyed, since static arrays report their ends.
Captors& captors() {
  static auto* const all = new Captors;
  return *all;
}

thread_local ops::Captures* noting_captures = nullptr;

bool is_from_outside(const std::shared_ptr<const graph::Ref>& value) {
  return noting_captures != nullptr && value != nullptr && value->node->tape != runtime::Tape::current_serial();
}

}  // namespace

void Array::note_read() const { ops::Captures::note_read(*this); }
void Array::note_change() noexcept { ops::Captures::note_change(*this); }
void Array::note_end() const noexcept { ops::Captures::note_end(*this); }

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
  // A value's end may call a user's deleter, so that waits until the lock is given up.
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

void ops::Captures::note_read(const Array& x) {
  if (!is_from_outside(x.impl_)) return;
  const std::scoped_lock held(captors().mutex);
  noting_captures->add(x);
}

void ops::Captures::note_change(Array& x) {
  const bool is_traced = is_from_outside(x.impl_);
  if (!is_traced && !x.is_captured_) return;
  const std::scoped_lock held(captors().mutex);
  if (is_traced) {
    if (Update& first = noting_captures->add(x); first.array == nullptr) first = {&x, x.impl_};
  }
  const auto found = captors().of.find(&x);
  if (found == captors().of.end()) {
    x.is_captured_ = false;
    return;
  }
  for (Captures* captures : found->second) {
    if (captures != noting_captures) captures->has_changed_ = true;
  }
}

void ops::Captures::note_end(const Array& x) {
  std::vector<Update> ended;
  const std::scoped_lock held(captors().mutex);
  const auto found = captors().of.extract(&x);
  if (found.empty()) return;
  for (Captures* captures : found.mapped()) {
    if (captures->is_finished_) captures->has_changed_ = true;
    ended.push_back(std::move(captures->arrays_.extract(&x).mapped()));
  }
}

}  // namespace isobit
