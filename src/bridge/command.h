#pragma once

#include <string>
#include <vector>

namespace isobit::bridge {

/// Runs the `isobit` command on the words after the program's name, and gives its exit status.
int run_command(const std::vector<std::string>& arguments);

}  // namespace isobit::bridge
