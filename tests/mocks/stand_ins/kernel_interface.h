#pragma once

// What a compiled kernel and the mock GPU know of each other. Kernels include no system header.
struct MockThread {
  unsigned group;
  unsigned index;
  unsigned warp_size;
  /// Waits for the thread's warp, and gives what each of its lanes has offered.
  const unsigned long long* (*meet_warp)(unsigned long long offer);
  void (*meet_group)();
  /// Where a copy of this place lies, from before the launch.
  const void* (*as_it_was)(const void* place);
  void (*refuse)(const char* why);
};

struct MockKernel {
  /// Each argument is the address of a value: by position for HIP, and by buffer slot for Metal.
  void (*run)(const void* const* arguments);
  /// The one that is running.
  MockThread* thread;
  /// A letter for each argument: p for a pointer, w for a word, and a space for a slot that it does not use.
  const char* signature;
  int shared_bytes;
  /// 0 if the source states none.
  int max_group_size;
  bool threads_meet;
};
