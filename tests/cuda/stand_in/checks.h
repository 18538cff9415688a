// Checks each access that a kernel makes: that it is in bounds, and races with no other thread's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stand_in {

enum class Access { read, write, atomic };
enum class Space { global, shared, constant };

// Who last touched a byte, and in which phase.
struct Touch {
  uint32_t phase, thread;
};

struct History {
  Touch read, written;
};

// An allocation, or one of a kernel's static arrays.
struct Region {
  uintptr_t begin;
  size_t bytes;
  Space space;
  std::string name;
  History* history;

  bool holds(uintptr_t address, size_t count) const {
    return address - begin < bytes && count <= bytes - (address - begin);
  }
};

// Part of an allocation that a launch may use. tests/cuda/confinement.py mirrors this.
struct Extent {
  enum Use : uint64_t { read_only, writable };
  uint64_t begin, bytes;
  Use use;
};

// Those of the running launch. If there are none, it may use all of every allocation.
extern std::vector<Extent> extents;

Region& add_region(uintptr_t begin, size_t bytes, Space space, std::string name);
void remove_region(uintptr_t begin);
// The region that holds all of a range, if any does.
Region* find_region(uintptr_t address, size_t bytes);

// Faults the running thread unless the access is sound.
void check(uintptr_t address, size_t bytes, Access access);

}  // namespace stand_in
