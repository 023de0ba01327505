// A fake libcuda.so.1 that runs the kernels' source on the CPU. As on a GPU, work is deferred until
// a synchronisation, threads run out of order, new memory is uninitialised, and a capture rejects
// calls that cannot be captured. A write past the end of a buffer aborts.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#define __global__
#define __device__
using std::max, std::min;
static struct { int x; } blockIdx, blockDim, threadIdx;
static int atomicAdd(int* sum, int increment) { return (*sum += increment) - increment; }

#include "gather.cu"
#include "preprocess.cu"
#include "select.cu"

namespace {
using Work = std::function<void()>;
using Graph = std::vector<Work>;
using Kernel = std::function<Work(void**)>;
constexpr int INVALID_CONTEXT = 201, NOT_FOUND = 500, UNSUPPORTED = 900, INVALIDATED = 901;
constexpr size_t GUARD_BYTES = 256;

Graph pending, *captured;
bool capture_invalidated;
thread_local std::vector<void*> contexts{nullptr};
std::map<char*, size_t> blocks;

template <class... Parameters>
Kernel wrap_kernel(void (*function)(Parameters...)) {
  return [function](void** pointer) -> Work {
    auto next = [&] { return *pointer++; };
    std::tuple<Parameters...> arguments{*static_cast<Parameters*>(next())...};
    return [=] { std::apply(function, arguments); };
  };
}

#define KERNEL(name) {#name, wrap_kernel(name)}
std::map<std::string, Kernel> kernels{
    KERNEL(warp_and_interleave), KERNEL(downsample_level), KERNEL(find_peaks),
    KERNEL(prefilter_peaks),     KERNEL(rank_peaks),       KERNEL(gather_regions)};

int enqueue(Work work) {
  if (!contexts.back()) return INVALID_CONTEXT;
  (captured ? *captured : pending).push_back(work);
  return 0;
}

int synchronise() {
  if (captured) return capture_invalidated = true, UNSUPPORTED;
  Graph batch;
  batch.swap(pending);
  for (Work& work : batch) work();
  for (auto [block, size] : blocks)
    if (std::count(block + size, block + size + GUARD_BYTES, '\x7b') != GUARD_BYTES) std::abort();
  return 0;
}

int allocate_block(char** block, size_t size) {
  if (captured) return capture_invalidated = true, UNSUPPORTED;
  if (!contexts.back()) return INVALID_CONTEXT;
  *block = static_cast<char*>(std::aligned_alloc(256, (size + 255) / 256 * 256 + GUARD_BYTES));
  std::memset(*block, 0x7b, size + GUARD_BYTES);
  blocks[*block] = size;
  return 0;
}

int free_block(char* block) {
  if (int status = synchronise()) return status;
  blocks.erase(block);
  std::free(block);
  return 0;
}

int enqueue_copy(void* to, void* from, size_t size) { return enqueue([=] { std::memcpy(to, from, size); }); }
int create_handle(void** result) { return *result = &blocks, 0; }
}  // namespace

extern "C" {
int cuInit(unsigned) { return 0; }
int cuGetExportTable(void**, void*) { return NOT_FOUND; }  // NVRTC calls it for its cache
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGet(int* device, int) { return *device = 0, 0; }
int cuDeviceGetName(char* name, int, int) { return std::strcpy(name, "Fake GPU"), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute == 76 ? 7 : 8, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return create_handle(context); }
int cuCtxSetCurrent(void* context) { return contexts.back() = context, 0; }
int cuCtxPushCurrent(void* context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent(void**) { return contexts.pop_back(), 0; }
int cuStreamCreate(void** stream, unsigned) { return create_handle(stream); }
int cuStreamDestroy(void*) { return 0; }
int cuStreamSynchronize(void*) { return synchronise(); }
int cuMemAlloc(char** block, size_t size) { return allocate_block(block, size); }
int cuMemHostAlloc(char** block, size_t size, unsigned) { return allocate_block(block, size); }
int cuMemFree(char* block) { return free_block(block); }
int cuMemFreeHost(char* block) { return free_block(block); }
int cuMemcpyHtoDAsync(void* to, void* from, size_t size, void*) { return enqueue_copy(to, from, size); }
int cuMemcpyDtoHAsync(void* to, void* from, size_t size, void*) { return enqueue_copy(to, from, size); }
int cuMemsetD8Async(void* to, unsigned char value, size_t size, void*) {
  return enqueue([=] { std::memset(to, value, size); });
}
int cuLaunchHostFunc(void*, void (*function)(void*), void* data) {
  return enqueue([=] { function(data); });
}

int cuModuleLoadData(void** module, const char* image) {
  return std::memcmp(image, "\177ELF", 4) ? NOT_FOUND : create_handle(module);
}
int cuModuleUnload(void*) { return 0; }
int cuModuleGetFunction(Kernel** function, void*, const char* name) {
  return kernels.count(name) ? (*function = &kernels[name], 0) : NOT_FOUND;
}
int cuLaunchKernel(Kernel* function, unsigned grid, unsigned, unsigned, unsigned block, unsigned,
                   unsigned, unsigned, void*, void** parameters, void**) {
  return enqueue([=, thread = (*function)(parameters)] {
    blockDim.x = block;
    for (blockIdx.x = grid - 1; blockIdx.x >= 0; --blockIdx.x)
      for (unsigned index = 0; index < block; ++index) threadIdx.x = index * 77 % block, thread();
  });
}

int cuStreamBeginCapture(void*, int) { return captured = new Graph, capture_invalidated = false, 0; }
int cuStreamEndCapture(void*, Graph** graph) {
  return *graph = captured, captured = nullptr, capture_invalidated ? INVALIDATED : 0;
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  return *executable = new Graph(*graph), 0;
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphLaunch(Graph* graph, void*) {
  return enqueue([copy = *graph] { for (const Work& work : copy) work(); });
}

int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  return *function ? 0 : NOT_FOUND;
}
}
