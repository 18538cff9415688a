#include "checks.h"

#include <sys/mman.h>

#include <map>

#include "threads.h"

namespace stand_in {
namespace {

constexpr uint32_t SEVERAL = ~0u;
constexpr const char* VERBS[] = {"read", "write", "atomic update"};

// Never destroyed: finalizers free device memory as the process ends.
auto& regions = *new std::map<uintptr_t, Region>;

// Most accesses fall in the region of the last one nearby.
Region* recent[1024];

Region* at_or_before(uintptr_t address) {
  auto after = regions.upper_bound(address);
  return after == regions.begin() ? nullptr : &std::prev(after)->second;
}

[[noreturn]] void out_of_bounds(uintptr_t address, size_t bytes, Access access) {
  const Region* nearest = at_or_before(address);
  auto after = regions.upper_bound(address);
  if (after != regions.end() &&
      (!nearest || after->first - address + nearest->bytes < address - nearest->begin)) {
    nearest = &after->second;
  }
  fault("out of bounds: %s of %zu bytes at offset %td of %s, which has %zu", VERBS[int(access)],
        bytes, nearest ? ptrdiff_t(address - nearest->begin) : 0,
        nearest ? nearest->name.c_str() : "nothing", nearest ? nearest->bytes : 0);
}

void confine(uintptr_t address, size_t bytes, Access access) {
  const Extent* nearest = &extents[0];
  for (const Extent& extent : extents) {
    bool is_inside = address >= extent.begin && address + bytes <= extent.begin + extent.bytes;
    if (is_inside && (extent.use || access == Access::read)) return;
    if (address - extent.begin <= address - nearest->begin) nearest = &extent;
  }
  fault("out of bounds: %s of %zu bytes at offset %td of argument %td, which has %zu%s",
        VERBS[int(access)], bytes, ptrdiff_t(address - nearest->begin), nearest - extents.data(),
        nearest->bytes, nearest->use ? "" : " to read");
}

// Only a barrier orders a block's threads, and nothing orders the blocks of a launch.
bool is_unordered(Touch earlier, Space space) {
  if (earlier.phase == phases.now) return earlier.thread != this_thread;
  return space == Space::global && earlier.phase >= phases.launch_began &&
         earlier.phase < phases.block_began;
}

[[noreturn]] void race(const Region& region, size_t offset, Access access, const char* earlier) {
  fault("race: %s at offset %zu of %s, which another thread %s with no barrier between",
        VERBS[int(access)], offset, region.name.c_str(), earlier);
}

void record(Region& region, size_t offset, Access access) {
  History& history = region.history[offset];
  if (is_unordered(history.written, region.space)) race(region, offset, access, "wrote");
  bool others_read = is_unordered(history.read, region.space);
  if (access == Access::write) {
    if (others_read) race(region, offset, access, "read");
    history.written = {phases.now, this_thread};
  } else if (others_read) {
    history.read.thread = SEVERAL;
  } else {
    history.read = {phases.now, this_thread};
  }
}

}  // namespace

std::vector<Extent> extents;

Region& add_region(uintptr_t begin, size_t bytes, Space space, std::string name) {
  // Only the pages that a kernel touches take up memory.
  auto* history = static_cast<History*>(mmap(nullptr, bytes * sizeof(History), PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  return regions[begin] = {begin, bytes, space, std::move(name), history};
}

void remove_region(uintptr_t begin) {
  munmap(regions.at(begin).history, regions.at(begin).bytes * sizeof(History));
  regions.erase(begin);
  std::fill(std::begin(recent), std::end(recent), nullptr);
}

Region* find_region(uintptr_t address, size_t bytes) {
  Region*& guess = recent[address / 256 % std::size(recent)];
  if (guess && guess->holds(address, bytes)) return guess;
  Region* found = at_or_before(address);
  return found && found->holds(address, bytes) ? guess = found : nullptr;
}

void check(uintptr_t address, size_t bytes, Access access) {
  if (address - stack_begin < STACK_BYTES || !bytes) return;
  Region* region = find_region(address, bytes);
  if (!region) out_of_bounds(address, bytes, access);
  if (region->space == Space::global && !extents.empty()) confine(address, bytes, access);
  if (access == Access::atomic) {
    if (address % bytes) fault("misaligned atomic update of %s", region->name.c_str());
    return;
  }
  // A word's first byte stands for all of it, which is four times as quick.
  for (size_t done = 0; done < bytes; done += 4) {
    record(*region, address - region->begin + done, access);
  }
}

}  // namespace stand_in
