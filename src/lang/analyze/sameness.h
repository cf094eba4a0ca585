#pragma once

#include "lang/program.h"

// Which statements of one iteration have the same value.
namespace isobit::lang {

/// Whether `id` lies in a region, at any depth.
inline bool encloses(const Program& program, Id region, Id id) { return region < id && id < program[region].end; }

/// The end of the statements that may run between `earlier` and `id`: that of the outermost loop around `id` alone.
Id horizon(const Program& program, Id earlier, Id id);

/// Whether an array may change after one statement and before a later one.
bool may_change_between(const Program& program, int array, Id earlier, Id later);

/// Whether two statements of one iteration are sure to have the same value, where the later one runs.
bool have_same_value(const Program& program, Id a, Id b, int depth = 12);

/// The value under any casts that keep every number as it is.
Id before_widening(const Program& program, Id id);

}  // namespace isobit::lang
