// A CUDA driver of VERSION, with one GPU of ARCHITECTURE that can place CLUSTERS groups together. It runs no kernel.
// The test adds a function that does nothing for each one that is missing here.
#include <stdlib.h>
#include <string.h>

enum { shared_bytes = 232448, static_bytes = 512 };
static int large_clusters, pool_bytes;

int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = 1 << 30, 0; }
int cuMemAlloc_v2(void** memory, size_t bytes) { return *memory = malloc(bytes), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuFuncGetAttribute(int* value, int attribute) { return *value = attribute == 0 ? 128 : static_bytes, 0; }

int cuDeviceGetAttribute(int* value, int attribute) {
  *value = attribute == 75   ? ARCHITECTURE / 10
           : attribute == 76 ? ARCHITECTURE % 10
           : attribute == 97 ? shared_bytes
                             : 132;
  return 0;
}

int cuFuncSetAttribute(void* function, int attribute, int value) {
  *(attribute == 14 ? &large_clusters : &pool_bytes) = value;
  return pool_bytes + static_bytes > shared_bytes;
}

int cuOccupancyMaxPotentialClusterSize(int* size, void* function, const unsigned* launch) {
  if (CLUSTERS == 0 || launch[6] > pool_bytes) return 1;
  return *size = large_clusters || CLUSTERS < 8 ? CLUSTERS : 8, 0;
}
