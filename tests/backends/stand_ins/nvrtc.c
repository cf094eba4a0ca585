// NVRTC MAJOR.MINOR, for architectures from OLDEST on. Like the real one, it opens BUILTINS by name when it compiles.
// It appends each source to the file that SOURCES names. The test adds the functions that need do nothing.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char complaint[] = "failed to open " BUILTINS;

int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = MINOR, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int* known) { return known[0] = OLDEST, known[1] = 90, 0; }
int nvrtcCompileProgram(void) { return dlopen(BUILTINS, RTLD_LAZY) == NULL; }
int nvrtcGetProgramLogSize(void* program, size_t* size) { return *size = sizeof complaint, 0; }
int nvrtcGetProgramLog(void* program, char* log) { return strcpy(log, complaint), 0; }

int nvrtcCreateProgram(void** program, const char* source) {
  FILE* file = fopen(getenv("SOURCES"), "a");
  fputs(source, file);
  return fclose(file);
}
