#pragma once

#include "graph/op.h"
#include "lang/call/call.h"

namespace isobit::lang {

/// A call that fails changes no array. It gets that by working on copies, which is wasteful where it changes few
/// elements of a large array. Such an array is changed in place, and its old elements are saved here.
class Journal {
 public:
  /// The call must be undone, and made again with a larger `growth`.
  struct Full : std::exception {
    explicit Full(bool of_use) : could_grow(of_use) {}
    /// It is false if a copy would be cheaper than a larger journal.
    bool could_grow;
  };

  struct Page {
    /// Each entry is an element's position in its buffer plus 1, or 0 if the entry is unused.
    graph::Ref positions;
    graph::Ref values;
  };

  /// Pages get `growth` times the entries that they are guessed to need. With 0, no array is worth covering.
  Journal(const KernelCall& call, double growth) : call_(call), growth_(growth) {}

  /// Whether a journal would be cheaper than a copy of one of the program's arrays.
  bool is_worth(int array) const;
  void cover(int array);
  bool covers(int array) const { return books_.contains(array); }

  /// Adds a page for the stores of one launch to fill.
  Page add_page(int array, double entries);
  /// Saves the elements at some row-major positions.
  void save(int array, const Array& positions);

  /// Gives every covered array the elements that it had.
  void undo();

 private:
  struct Book {
    /// How many more entries are cheaper than a copy.
    double room;
    /// Each page comes with the compiled launch that restores it, so that `undo` cannot fail.
    std::vector<std::pair<Page, runtime::Executor>> pages{};
  };

  void reserve(int array, double entries);
  void keep(int array, const Page& page);

  const KernelCall& call_;
  double growth_;
  std::map<int, Book> books_;
};

}  // namespace isobit::lang
