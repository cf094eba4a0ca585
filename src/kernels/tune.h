#pragma once
#include <cstdlib>
inline int tune(const char* name, int usual) { const char* v = std::getenv(name); return v && *v ? std::atoi(v) : usual; }
