#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdarg>
#include <cstdio>

namespace stand_in {

Clock phases;
unsigned this_thread;
uintptr_t stack_begin;

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t GUARD_BYTES = 64 << 10;

enum class Stop { finished, barrier, shuffle };

// The compiler's own setjmp saves three words, where swapcontext makes a system call.
// Functions that use it are `noipa`, or their callers would trust registers to survive.
using Context = void* [5];

struct Thread {
  Context context;
  char* stack;
  bool has_frame;
  Stop stop;
  int line, source;
  unsigned offered, received;
};

Thread all[MAX_THREADS];
Context scheduler;
unsigned this_block, block_threads, grid_blocks;
const Entry* running;
const char* packed;
std::string failure;

[[noreturn, gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void pause(Stop stop, int line) {
  Thread& self = all[this_thread];
  self.stop = stop;
  self.line = line;
  if (!__builtin_setjmp(self.context)) jump(scheduler);
}

void serve() {
  for (;;) {
    running->call(packed);
    pause(Stop::finished, 0);
  }
}

void begin_fiber(Thread& thread) {
  if (!thread.stack) {
    void* area = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    thread.stack = static_cast<char*>(area) + GUARD_BYTES;
    mprotect(thread.stack, STACK_BYTES, PROT_READ | PROT_WRITE);
  }
  stack_begin = reinterpret_cast<uintptr_t>(thread.stack);
  thread.has_frame = true;
  ucontext_t first;
  getcontext(&first);
  // Stacks that all began at one offset in a page would evict each other from the cache.
  first.uc_stack = {thread.stack, 0, STACK_BYTES - size_t(&thread - all) % 64 * 320};
  first.uc_link = nullptr;
  makecontext(&first, serve, 0);
  setcontext(&first);
}

[[gnu::noipa]] void resume(unsigned index) {
  this_thread = index;
  if (__builtin_setjmp(scheduler)) return;
  if (!all[index].has_frame) begin_fiber(all[index]);
  stack_begin = reinterpret_cast<uintptr_t>(all[index].stack);
  jump(all[index].context);
}

std::string whereabouts(unsigned index) {
  const Thread& thread = all[index];
  std::string text = "thread " + std::to_string(index);
  if (thread.stop == Stop::finished) return text + " has returned";
  text += thread.stop == Stop::barrier ? " is at the barrier" : " is at the shuffle";
  return text + " on line " + std::to_string(thread.line);
}

bool together(unsigned first, unsigned count) {
  for (unsigned other = first; other < first + count; ++other) {
    if (all[other].stop == all[first].stop && all[other].line == all[first].line) continue;
    failure = "divergence: " + whereabouts(first) + ", but " + whereabouts(other);
    return false;
  }
  return true;
}

unsigned nth(unsigned step, unsigned count, bool reverse) {
  return reverse ? count - 1 - step : step;
}

// A warp runs as far ahead of the others as it may, which is to the next barrier.
bool run_warp(unsigned first, bool reverse) {
  for (;;) {
    for (unsigned step = 0; step < WARP; ++step) {
      resume(first + nth(step, WARP, reverse));
      if (!failure.empty()) return false;
    }
    if (!together(first, WARP)) return false;
    if (all[first].stop != Stop::shuffle) return true;
    for (unsigned index = first; index < first + WARP; ++index) {
      unsigned source = all[index].source;
      all[index].received = all[source < WARP ? first + source : index].offered;
    }
  }
}

bool run_block(bool reverse) {
  unsigned warps = block_threads / WARP;
  phases.block_began = phases.now + 1;
  do {
    ++phases.now;
    for (unsigned step = 0; step < warps; ++step) {
      if (!run_warp(nth(step, warps, reverse) * WARP, reverse)) return false;
    }
    if (!together(0, block_threads)) return false;
  } while (all[0].stop != Stop::finished);
  return true;
}

}  // namespace

std::string run_grid(const Entry& entry, const char* arguments, unsigned blocks, unsigned threads,
                     bool reverse, void (*begin_block)()) {
  if (threads % WARP) return "the stand-in runs only whole warps";
  running = &entry;
  packed = arguments;
  grid_blocks = blocks;
  block_threads = threads;
  phases.launch_began = phases.now + 1;
  failure.clear();
  for (unsigned step = 0; step < blocks; ++step) {
    this_block = nth(step, blocks, reverse);
    begin_block();
    if (run_block(reverse)) continue;
    for (Thread& thread : all) thread.has_frame = false;
    return "block " + std::to_string(this_block) + ": " + failure;
  }
  return {};
}

void fault(const char* format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  failure = "thread " + std::to_string(this_thread) + ": " + text;
  jump(scheduler);
}

unsigned thread_index() { return this_thread; }
unsigned block_index() { return this_block; }
unsigned thread_count() { return block_threads; }
unsigned block_count() { return grid_blocks; }

void barrier(int line) { pause(Stop::barrier, line); }

unsigned shuffle(unsigned mask, unsigned value, int source, int line) {
  if (~mask) fault("the shuffle on line %d lacks a full mask", line);
  Thread& self = all[this_thread];
  self.offered = value;
  self.source = source;
  pause(Stop::shuffle, line);
  return self.received;
}

}  // namespace stand_in
