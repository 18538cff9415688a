// The functions that g++'s sanitizers make a kernel call. Their own runtimes would end the process,
// and know nothing of device memory or fibers.
#include <cstring>

#include "checks.h"
#include "threads.h"

using stand_in::Access;
using stand_in::check;

// The start of what each check of undefined behaviour passes.
struct Location {
  const char* file;
  unsigned line, column;
};

#define ACCESSES_OF(bytes)                                                         \
  void __tsan_read##bytes(void* at) { check(uintptr_t(at), bytes, Access::read); } \
  void __tsan_write##bytes(void* at) { check(uintptr_t(at), bytes, Access::write); }

#define UNDEFINED(handler, what)                         \
  void __ubsan_handle_##handler##_abort(Location* at) {  \
    stand_in::fault(what " on line %u", at->line);       \
  }

extern "C" {

ACCESSES_OF(1)
ACCESSES_OF(2)
ACCESSES_OF(4)
ACCESSES_OF(8)
ACCESSES_OF(16)

void __tsan_read_range(void* at, size_t bytes) { check(uintptr_t(at), bytes, Access::read); }
void __tsan_write_range(void* at, size_t bytes) { check(uintptr_t(at), bytes, Access::write); }
void __tsan_init() {}

// The linker sends a kernel's calls of memcpy here.
void* __wrap_memcpy(void* to, const void* from, size_t bytes) {
  check(uintptr_t(from), bytes, Access::read);
  check(uintptr_t(to), bytes, Access::write);
  return memcpy(to, from, bytes);
}

UNDEFINED(out_of_bounds, "out of bounds: an array's index")
UNDEFINED(type_mismatch_v1, "misaligned access")
UNDEFINED(divrem_overflow, "undefined integer division")
UNDEFINED(shift_out_of_bounds, "undefined shift")
UNDEFINED(add_overflow, "signed overflow")
UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow")
UNDEFINED(negate_overflow, "signed overflow")
}
