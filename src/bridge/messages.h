#pragma once

#include "isobit/kernel.h"
#include "lang/messages.h"

namespace isobit::lang {

/// Like detail::launch, but it prints nothing. It leaves the messages that it reaches, also if it throws.
std::vector<Array> launch(const Recording& recording, std::span<const detail::KernelArgument> arguments, int own_copies,
                          std::vector<Message>& messages);

}  // namespace isobit::lang
