#pragma once

#include "lang/lower/arrays.h"

// The code of a narration; see Role::Pass::narrate.
namespace isobit::lang {

/// Says which kernel narrates a phase, and in how many groups.
void share_out_narration(Dispatch& dispatch, int64_t iterations, const Target& target);

/// Runs the group's own iterations in order, until one of them fails.
void for_each_narrated(Frame& frame, Arrays& arrays, const std::function<void(const std::vector<ir::Value>&)>& iterate);

/// Adds a print or a stop, with its values, to the group's stretch of the transcript, unless the thread has failed.
void transcribe(Frame& frame, Id id, ir::Value is_healthy);

}  // namespace isobit::lang
