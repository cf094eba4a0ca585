#pragma once

#include <string>
#include <vector>

namespace isobit::bridge {

/// Runs the `isobit` command with the arguments after the program's name, and returns its exit status.
int run_command(const std::vector<std::string>& arguments);

}  // namespace isobit::bridge
