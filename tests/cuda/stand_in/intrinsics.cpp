// Atomics and float16 conversions. Threads take turns, so a plain update is atomic.
#include <algorithm>
#include <bit>
#include <cmath>

#include "checks.h"
#include "kernel_api.h"

namespace {

template <class T, class Change>
T update(T* address, Change change) {
  stand_in::check(reinterpret_cast<uintptr_t>(address), sizeof(T), stand_in::Access::atomic);
  T old = *address;
  *address = change(old);
  return old;
}

template <class T>
T add(T* address, T value) {
  return update(address, [=](T old) { return old + value; });
}

template <class T>
T swap_if(T* address, T expected, T value) {
  return update(address, [=](T old) { return old == expected ? value : old; });
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x; }

}  // namespace

// As a GPU's, it flushes subnormal operands and results.
float atomicAdd(float* address, float value) {
  return update(address, [=](float old) { return flushed(flushed(old) + flushed(value)); });
}

double atomicAdd(double* address, double value) { return add(address, value); }
unsigned atomicAdd(unsigned* address, unsigned value) { return add(address, value); }

unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
  return add(address, value);
}

unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  return swap_if(address, expected, value);
}

unsigned long long atomicCAS(unsigned long long* address, unsigned long long expected,
                             unsigned long long value) {
  return swap_if(address, expected, value);
}

unsigned long long atomicExch(unsigned long long* address, unsigned long long value) {
  return update(address, [=](unsigned long long) { return value; });
}

long long atomicMax(long long* address, long long value) {
  return update(address, [=](long long old) { return std::max(old, value); });
}

float half_to_float(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
unsigned short float_to_half(float value) { return std::bit_cast<unsigned short>(_Float16(value)); }

unsigned short double_to_half(double value) {
  return std::bit_cast<unsigned short>(_Float16(value));
}
