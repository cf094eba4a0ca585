#pragma once

#include "isobit/array.h"

// A Python loop that stores an element or a short row at a time would spend all its time on recording those stores.
namespace isobit::bridge {

/// Does `x = x.at(indices).set(values)` at the call and in place, if that is quick and nothing could tell. Otherwise it
/// returns false, and `x` is as it was. It never waits, and no other thread may copy `x` meanwhile.
bool store_at_once(Array& x, const std::vector<Index>& indices, const Operand& values);

/// Whether `x` is pending behind so many small stores that it should be evaluated, to let later ones be made at once.
bool awaits_small_stores(const Array& x);

}  // namespace isobit::bridge
