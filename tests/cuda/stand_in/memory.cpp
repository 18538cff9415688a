// The driver's entry points that allocate, free and copy.
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "checks.h"
#include "device.h"

using namespace stand_in;

namespace {

constexpr size_t ALIGNMENT = 256;

// Left unused on each side of an allocation, so that an overrun does not land in the next.
constexpr size_t GAP = 4096;

// A NaN in every float type, and -1 as an index.
constexpr int FRESH = 0xff;

// A larger copy from pageable memory waits for the device, as it does on a GPU.
constexpr size_t MAX_STAGED = 64 << 20;

Controls& counts = stand_in_controls;
auto& pinned = *new std::map<const char*, size_t>;

bool is_pinned(const void* pointer) {
  auto after = pinned.upper_bound(static_cast<const char*>(pointer));
  if (after == pinned.begin()) return false;
  auto [begin, bytes] = *std::prev(after);
  return pointer < begin + bytes;
}

char* on_host(CUdeviceptr pointer) { return reinterpret_cast<char*>(pointer); }

CUresult in_bounds(CUdeviceptr pointer, size_t bytes) {
  if (!bytes || find_region(pointer, bytes)) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "out of bounds: a copy leaves its allocation");
}

CUresult then_wait(CUresult result) { return result ? result : synchronize(); }

}  // namespace

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  IN_CONTEXT;
  *total = counts.memory_limit;
  *available = std::max<int64_t>(0, counts.memory_limit - counts.bytes_in_use);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  IN_CONTEXT;
  if (!bytes) return refuse(CUDA_ERROR_INVALID_VALUE, "invalid argument");
  size_t available, total;
  cuMemGetInfo(&available, &total);
  void* area;
  if (bytes > available || posix_memalign(&area, ALIGNMENT, GAP + bytes + GAP)) {
    return refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  }
  *pointer = reinterpret_cast<CUdeviceptr>(area) + GAP;
  memset(on_host(*pointer), FRESH, bytes);
  add_region(*pointer, bytes, Space::global, "allocation " + std::to_string(++counts.allocations));
  counts.bytes_in_use += bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  IN_CONTEXT;
  if (CUresult error = synchronize()) return error;
  const Region* region = find_region(pointer, 1);
  if (!region || region->begin != pointer) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "the pointer is not an allocation's");
  }
  ++counts.frees;
  counts.bytes_in_use -= region->bytes;
  remove_region(pointer);
  free(on_host(pointer - GAP));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  IN_CONTEXT;
  if (posix_memalign(pointer, ALIGNMENT, bytes)) {
    return refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  }
  memset(*pointer, FRESH, bytes);
  pinned[static_cast<char*>(*pointer)] = bytes;
  ++counts.host_allocations;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* pointer) {
  IN_CONTEXT;
  if (CUresult error = synchronize()) return error;
  pinned.erase(static_cast<char*>(pointer));
  free(pointer);
  return CUDA_SUCCESS;
}

// As on a GPU, pinned memory is read and written later, and other host memory at once.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  IN_CONTEXT;
  if (CUresult error = in_bounds(to, bytes)) return error;
  ++counts.copies_in;
  counts.bytes_in += bytes;
  if (is_pinned(from)) {
    enqueue([=] { memcpy(on_host(to), from, bytes); });
  } else if (bytes > MAX_STAGED) {
    if (CUresult error = synchronize()) return error;
    memcpy(on_host(to), from, bytes);
  } else {
    std::string staged(static_cast<const char*>(from), bytes);
    enqueue([=, staged = std::move(staged)] { memcpy(on_host(to), staged.data(), bytes); });
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  IN_CONTEXT;
  if (CUresult error = in_bounds(from, bytes)) return error;
  ++counts.copies_out;
  counts.bytes_out += bytes;
  enqueue([=] { memcpy(to, on_host(from), bytes); });
  return is_pinned(to) ? CUDA_SUCCESS : synchronize();
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  IN_CONTEXT;
  for (CUdeviceptr pointer : {to, from}) {
    if (CUresult error = in_bounds(pointer, bytes)) return error;
  }
  ++counts.copies_within;
  enqueue([=] { memmove(on_host(to), on_host(from), bytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  IN_CONTEXT;
  return then_wait(cuMemcpyHtoDAsync(to, from, bytes, nullptr));
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  IN_CONTEXT;
  return then_wait(cuMemcpyDtoHAsync(to, from, bytes, nullptr));
}
