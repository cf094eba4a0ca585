#include "bridge/runtime.h"

// The `isobit` command, for machines without Python.
int main(int count, char** words) { return isobit::bridge::run_command({words + 1, words + count}); }
