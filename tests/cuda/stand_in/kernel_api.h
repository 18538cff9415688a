// What a kernel, compiled for the host, gets from the stand-in driver and gives to it.
#pragma once

#include <stddef.h>

float atomicAdd(float* address, float value);
double atomicAdd(double* address, double value);
unsigned atomicAdd(unsigned* address, unsigned value);
unsigned long long atomicAdd(unsigned long long* address, unsigned long long value);
unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value);
unsigned long long atomicCAS(unsigned long long* address, unsigned long long expected,
                             unsigned long long value);
unsigned long long atomicExch(unsigned long long* address, unsigned long long value);
long long atomicMax(long long* address, long long value);

// The prelude has these in PTX.
float half_to_float(unsigned short bits);
unsigned short float_to_half(float value);
unsigned short double_to_half(double value);

namespace stand_in {

// For any one thread these are constant.
__attribute__((const)) unsigned thread_index(), block_index(), thread_count(), block_count();

void barrier(int line);
// The value that lane `source` passes, or the caller's own if there is no such lane.
unsigned shuffle(unsigned mask, unsigned value, int source, int line);

struct Entry {
  void (*call)(const char* packed_arguments);
  size_t argument_bytes;
};

}  // namespace stand_in
