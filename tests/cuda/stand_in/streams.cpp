// The driver's entry points for streams and events. All streams share one queue.
#include <chrono>

#include "device.h"

using namespace stand_in;

struct CUstream_st {};

struct CUevent_st {
  std::chrono::steady_clock::time_point reached;
};

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  IN_CONTEXT;
  *stream = new CUstream_st;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  IN_CONTEXT;
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }

CUresult cuEventCreate(CUevent* event, unsigned) {
  IN_CONTEXT;
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  IN_CONTEXT;
  enqueue([=] { delete event; });
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream) {
  IN_CONTEXT;
  event->reached = {};
  enqueue([=] { event->reached = std::chrono::steady_clock::now(); });
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent) { return cuCtxSynchronize(); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  IN_CONTEXT;
  for (CUevent event : {start, end}) {
    if (event->reached == CUevent_st{}.reached) return refuse(CUDA_ERROR_NOT_READY, "not ready");
  }
  *milliseconds = std::chrono::duration<float, std::milli>(end->reached - start->reached).count();
  return CUDA_SUCCESS;
}
