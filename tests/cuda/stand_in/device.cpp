// The driver's entry points for the device, its primary context, and errors.
#include "device.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

namespace stand_in {
namespace {

constexpr int64_t MEMORY_BYTES = 4ll << 30;

// An A100's.
constexpr int MAJOR = 8, MINOR = 0, MULTIPROCESSORS = 108;

pid_t initialised_in;
thread_local int pushes;
const auto primary = reinterpret_cast<CUcontext>(&initialised_in);

CUresult spoilt, last_error;
auto& last_detail = *new std::string;
auto& pending = *new std::vector<std::function<void()>>;

CUresult initialised() {
  if (initialised_in == getpid()) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_NOT_INITIALIZED, "initialization error");
}

}  // namespace

Controls stand_in_controls = {.memory_limit = MEMORY_BYTES};
std::recursive_mutex one_call_at_a_time;

CUresult usable() {
  if (CUresult error = initialised()) return error;
  return pushes ? spoilt : refuse(CUDA_ERROR_INVALID_CONTEXT, "invalid device context");
}

CUresult refuse(CUresult error, std::string detail) {
  last_detail = std::move(detail);
  return last_error = error;
}

void spoil(CUresult error, std::string detail) { spoilt = refuse(error, std::move(detail)); }

void enqueue(std::function<void()> work) { pending.push_back(std::move(work)); }

CUresult synchronize() {
  for (auto& work : std::exchange(pending, {})) {
    if (!spoilt) work();
  }
  return spoilt;
}

// No GPU can do this. It lets the next test run after one that faulted, and says whether one did.
extern "C" bool stand_in_recover() { return std::exchange(spoilt, CUDA_SUCCESS); }

}  // namespace stand_in

using namespace stand_in;

CUresult cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && *visible != '0') {
    return refuse(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected");
  }
  if (!initialised_in) initialised_in = getpid();
  return initialised();
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == last_error ? last_detail.c_str() : "the stand-in driver cannot do this";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return initialised();
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal ? refuse(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal") : initialised();
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  snprintf(name, length, "Stand-in");
  return initialised();
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
  *major = MAJOR;
  *minor = MINOR;
  return initialised();
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = MAJOR; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = MINOR; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
  return initialised();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = primary;
  return initialised();
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return initialised(); }

CUresult cuCtxPushCurrent(CUcontext) {
  if (CUresult error = initialised()) return error;
  ++pushes;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (!pushes) return usable();
  --pushes;
  if (context) *context = primary;
  return initialised();
}

CUresult cuCtxGetDevice(CUdevice* device) {
  IN_CONTEXT;
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  IN_CONTEXT;
  return synchronize();
}
