#pragma once

#include "isobit/sharded.h"

namespace isobit::bridge {

/// Stands in for a sharded call on a rank that cannot make it. The other ranks then throw, with this reason.
void refuse_sharded(detail::Link& link, const std::string& reason);

}  // namespace isobit::bridge
