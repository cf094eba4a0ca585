#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace isobit {

/// A `std::vector` of plain values that holds the first few in itself. Planning a launch makes dozens of short lists,
/// and on the heap they would take half of its time.
template <class T, std::size_t inline_capacity = 6>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() = default;
  explicit SmallVector(std::size_t count, T value = {}) { resize(count, value); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    insert(end(), first, last);
  }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const std::vector<T>& values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector(SmallVector&& other) noexcept { *this = std::move(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    if (is_inline() && other.is_inline()) {
      // A copy of a fixed size takes a few instructions, and no call.
      storage_ = other.storage_;
    } else {
      reserve(other.size_);
      std::ranges::copy(other, data_);
    }
    size_ = other.size_;
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    release();
    storage_ = other.storage_;
    data_ = other.is_inline() ? inline_data() : std::exchange(other.data_, other.inline_data());
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, inline_capacity);
    return *this;
  }

  operator std::vector<T>() const { return {begin(), end()}; }

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }
  T& operator[](std::size_t i) { return data_[i]; }
  const T& operator[](std::size_t i) const { return data_[i]; }
  T at(std::size_t i) const {
    if (i >= size_) throw std::out_of_range("at: the index is past the end");
    return data_[i];
  }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(std::size_t capacity) {
    if (capacity > capacity_) move_to_heap(std::max(capacity, 2 * capacity_));
  }
  void resize(std::size_t count, T value = {}) {
    reserve(count);
    if (count > size_) std::fill(end(), data_ + count, value);
    size_ = count;
  }
  void clear() { size_ = 0; }
  void push_back(T value) {
    reserve(size_ + 1);
    data_[size_++] = value;
  }
  T& emplace_back(T value = {}) {
    push_back(value);
    return back();
  }
  void pop_back() { --size_; }

  /// The new elements must not be this vector's own.
  template <std::forward_iterator Iterator>
  void insert(const T* at, Iterator first, Iterator last) {
    const std::ptrdiff_t place = at - data_;
    const std::size_t count = std::distance(first, last);
    reserve(size_ + count);
    std::copy_backward(data_ + place, end(), end() + count);
    std::copy(first, last, data_ + place);
    size_ += count;
  }
  void insert(const T* at, T value) { insert(at, &value, &value + 1); }
  void erase(T* first, T* last) { size_ = std::copy(last, end(), first) - data_; }
  void erase(T* at) { erase(at, at + 1); }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::ranges::equal(a, b, [](const T& x, const T& y) { return x == y; });
  }
  friend bool operator<(const SmallVector& a, const SmallVector& b) {
    return std::ranges::lexicographical_compare(a, b);
  }

 private:
  struct alignas(T) Storage {
    std::array<std::byte, inline_capacity * sizeof(T)> bytes;
  };

  bool is_inline() const { return capacity_ == inline_capacity; }
  T* inline_data() { return reinterpret_cast<T*>(&storage_); }
  [[gnu::noinline]] void move_to_heap(std::size_t capacity) {
    T* larger = std::allocator<T>().allocate(capacity);
    std::ranges::copy(*this, larger);
    release();
    data_ = larger;
    capacity_ = capacity;
  }
  void release() {
    if (!is_inline()) std::allocator<T>().deallocate(data_, capacity_);
  }

  Storage storage_;
  T* data_ = inline_data();
  std::size_t size_ = 0;
  std::size_t capacity_ = inline_capacity;
};

}  // namespace isobit
