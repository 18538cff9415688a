// Runs a grid: its blocks one at a time, and each block's threads as fibers.
#pragma once

#include <cstdint>
#include <string>

#include "kernel_api.h"

namespace stand_in {

// Time, counted in phases. One ends at each barrier, and at the end of each block.
struct Clock {
  uint32_t launch_began, block_began, now;
};
extern Clock phases;

// Returns what went wrong, or nothing. `begin_block` is called before each block.
std::string run_grid(const Entry& entry, const char* arguments, unsigned blocks, unsigned threads,
                     bool reverse, void (*begin_block)());

// Ends the launch, from inside one of its threads.
[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

// The running thread, and its stack.
extern unsigned this_thread;
extern uintptr_t stack_begin;
constexpr size_t STACK_BYTES = 256 << 10;

}  // namespace stand_in
