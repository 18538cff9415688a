// The state that the driver's entry points share, and what a test can set and count.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

namespace stand_in {

// tests/cuda/driver.py mirrors this.
struct Controls {
  int64_t reverse, memory_limit, launches_until_failure;
  int64_t allocations, frees, bytes_in_use, host_allocations;
  int64_t copies_in, bytes_in, copies_out, bytes_out, copies_within, launches, modules;
};
extern "C" Controls stand_in_controls;

extern std::recursive_mutex one_call_at_a_time;

// An error unless this thread has a context, and no earlier fault has spoilt it.
CUresult usable();

// Returns `error`, which cuGetErrorString will describe by `detail`.
CUresult refuse(CUresult error, std::string detail);

// As on a GPU, every later call fails too.
void spoil(CUresult error, std::string detail);

// Work is put off until something waits for it, so that a missing wait gives a wrong result.
void enqueue(std::function<void()> work);
CUresult synchronize();

}  // namespace stand_in

// Opens each entry point that needs a context.
#define IN_CONTEXT                                    \
  std::lock_guard lock(stand_in::one_call_at_a_time); \
  if (CUresult error = stand_in::usable()) return error
