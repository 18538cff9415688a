// The part of CUDA C that the generated code uses, for a host compiler. Every kernel includes it.
#pragma once

#include <math.h>
#include <string.h>

#include "kernel_api.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so one copy serves them all. No shared array is as large as this
// alignment, so each has a gap after it.
#define __shared__ static __attribute__((aligned(1 << 16)))

#define threadIdx stand_in::Index{stand_in::thread_index()}
#define blockIdx stand_in::Index{stand_in::block_index()}
#define blockDim stand_in::Index{stand_in::thread_count()}
#define gridDim stand_in::Index{stand_in::block_count()}

#define __syncthreads() stand_in::barrier(__LINE__)
#define __shfl_xor_sync(mask, value, bits) \
  stand_in::shuffle(mask, value, int(threadIdx.x % 32) ^ (bits), __LINE__)
#define __shfl_up_sync(mask, value, distance) \
  stand_in::shuffle(mask, value, int(threadIdx.x % 32) - int(distance), __LINE__)

namespace stand_in {

struct Index {
  unsigned x;
};

// Shuffling another type would convert it, where CUDA would move its bits.
template <class T>
T shuffle(unsigned mask, T value, int source, int line) = delete;

// Calls a kernel with its arguments packed as the driver takes them.
template <class... Parameters>
struct Caller {
  template <class T>
  static constexpr size_t end_of_next(size_t offset) {
    return (offset + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
  }

  static constexpr size_t argument_bytes() {
    size_t offset = 0;
    ((offset = end_of_next<Parameters>(offset)), ...);
    return offset;
  }

  template <auto kernel>
  __attribute__((no_sanitize("thread", "undefined"))) static void call(const char* packed) {
    size_t end = 0;
    // Braces, unlike a call's parentheses, evaluate from left to right.
    Caller{kernel, *(Parameters*)(packed + (end = end_of_next<Parameters>(end)) -
                                  sizeof(Parameters))...};
  }

  __attribute__((always_inline, no_sanitize("thread", "undefined")))
  Caller(void (*kernel)(Parameters...), Parameters... arguments) {
    kernel(arguments...);
  }
};

template <auto kernel, class... Parameters>
constexpr Entry entry(void (*)(Parameters...)) {
  return {Caller<Parameters...>::template call<kernel>, Caller<Parameters...>::argument_bytes()};
}

}  // namespace stand_in

#define STAND_IN_EXPORT(name) \
  extern "C" const auto entry_of_##name = stand_in::entry<generated::name>(generated::name);
