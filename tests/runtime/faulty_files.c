// Preloaded, this gives folders the faults that only a mount could, and mounting takes privileges. Each of the
// variables FULL, READ_ONLY, NO_EXEC and KILLS_WRITERS names a folder.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static int lies_in(const char* variable, const char* path) {
  const char* folder = getenv(variable);
  return folder && path && strncmp(path, folder, strlen(folder)) == 0;
}

int mkdir(const char* path, mode_t mode) {
  return lies_in("READ_ONLY", path) ? (errno = EROFS, -1) : REAL(mkdir)(path, mode);
}

char* mkdtemp(char* pattern) { return lies_in("READ_ONLY", pattern) ? (errno = EROFS, NULL) : REAL(mkdtemp)(pattern); }

size_t fwrite(const void* data, size_t size, size_t count, FILE* file) {
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", fileno(file));
  if (readlink(link, path, sizeof path - 1) < 0) return REAL(fwrite)(data, size, count, file);
  if (lies_in("READ_ONLY", path)) return errno = EROFS, 0;
  if (!lies_in("FULL", path) && !lies_in("KILLS_WRITERS", path)) return REAL(fwrite)(data, size, count, file);
  const size_t written = REAL(fwrite)(data, size, count / 2, file);
  fflush(file);
  if (lies_in("KILLS_WRITERS", path)) raise(SIGKILL);
  return errno = ENOSPC, written;
}

void* dlopen(const char* path, int flags) {
  if (!lies_in("NO_EXEC", path)) return REAL(dlopen)(path, flags);
  // The loader refuses an empty file, and dlerror then names it.
  return truncate(path, 0) == 0 ? REAL(dlopen)(path, flags) : NULL;
}
