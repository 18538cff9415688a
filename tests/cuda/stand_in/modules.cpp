// The driver's entry points that load and launch kernels. In place of a cubin it runs the source
// that lies beside it in the kernel cache, compiled for the host.
#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <utility>
#include <vector>

#include "checks.h"
#include "device.h"
#include "elf_image.h"
#include "threads.h"

using namespace stand_in;

struct CUfunc_st {
  CUmodule module;
  std::string name;
  Entry entry;
};

struct CUmod_st {
  std::map<std::string, CUfunc_st> functions;
  std::vector<Region*> shared;
};

namespace {

// The backend names a symbol after the source's file.
constexpr std::string_view MARKER = "graphcore_source_";
constexpr unsigned MAX_THREADS = 1024, MAX_BLOCKS = (1u << 31) - 1;

// A library is loaded once and for good, so that its static arrays are registered once.
auto& loaded = *new std::map<std::string, CUmod_st>;
CUmodule current;
thread_local std::vector<Extent> next_extents;

struct Cubin {
  std::string key;
  std::vector<std::string> functions;
};

Cubin read_cubin(Elf elf) {
  Cubin cubin;
  if (!elf.is_cubin()) return cubin;
  elf.each_symbol([&](std::string_view name, const Elf64_Sym& symbol) {
    if (name.starts_with(MARKER)) {
      cubin.key = name.substr(MARKER.size());
    } else if (symbol.st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC)) {
      cubin.functions.emplace_back(name);
    }
  });
  return cubin;
}

// The path of the library, or nothing if the compiler failed. It prints its own messages.
std::string compile(const Cubin& cubin) {
  Dl_info self;
  dladdr(&current, &self);
  std::string path = self.dli_fname;
  std::string command = "sh '" + path.substr(0, path.rfind('/')) + "/compile.sh' " + cubin.key;
  for (const std::string& name : cubin.functions) command += " " + name;
  FILE* output = popen(command.c_str(), "r");
  if (!output) return {};
  char library[4096] = {};
  fread(library, 1, sizeof library - 1, output);
  return pclose(output) ? "" : library;
}

void fill_shared_memory() {
  for (Region* array : current->shared) {
    memset(reinterpret_cast<void*>(array->begin), 0xff, array->bytes);
  }
}

// The last part of a C++ symbol's name.
std::string spelling(const char* symbol) {
  char* demangled = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  std::string name = demangled ? demangled : symbol;
  free(demangled);
  return name.substr(name.rfind(':') + 1);
}

// A kernel's only statics that begin as zeros are its shared arrays.
void add_statics(void* library, CUmodule module) {
  link_map* map;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  std::ifstream file(map->l_name, std::ios::binary);
  std::string image(std::istreambuf_iterator<char>(file), {});
  Elf elf{image.data()};
  for (const Elf64_Shdr& section : elf.sections()) {
    if (section.sh_type == SHT_PROGBITS && section.sh_flags == SHF_ALLOC) {
      add_region(map->l_addr + section.sh_addr, section.sh_size, Space::constant, "the constants");
    }
  }
  elf.each_symbol([&](std::string_view name, const Elf64_Sym& symbol) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || !symbol.st_size) return;
    if (elf.sections()[symbol.st_shndx].sh_type != SHT_NOBITS) return;
    module->shared.push_back(&add_region(map->l_addr + symbol.st_value, symbol.st_size,
                                         Space::shared, "shared " + spelling(name.data())));
  });
}

}  // namespace

// Confines this thread's next launch.
extern "C" void stand_in_confine(const Extent* first, int count) {
  next_extents.assign(first, first + count);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned options,
                            CUjit_option* names, void** values) {
  IN_CONTEXT;
  for (unsigned each = 0; each < options; ++each) {
    bool is_log_size = names[each] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
                       names[each] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    if (is_log_size) values[each] = nullptr;
  }
  Cubin cubin = read_cubin({static_cast<const char*>(image)});
  if (cubin.key.empty()) return refuse(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid");
  std::string path = compile(cubin);
  if (path.empty()) return refuse(CUDA_ERROR_INVALID_SOURCE, "g++ failed on " + cubin.key + ".cu");
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) return refuse(CUDA_ERROR_INVALID_SOURCE, dlerror());
  auto [place, is_new] = loaded.try_emplace(path);
  *module = &place->second;
  if (is_new) add_statics(library, *module);
  for (const std::string& name : cubin.functions) {
    auto* entry = static_cast<const Entry*>(dlsym(library, ("entry_of_" + name).c_str()));
    (*module)->functions[name] = {*module, name, *entry};
  }
  ++stand_in_controls.modules;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule) {
  IN_CONTEXT;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  IN_CONTEXT;
  auto found = module->functions.find(name);
  if (found == module->functions.end()) return refuse(CUDA_ERROR_NOT_FOUND, "named symbol not found");
  *function = &found->second;
  return CUDA_SUCCESS;
}

// PyCUDA calls this before each prepared launch, which gives the shape again.
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) {
  IN_CONTEXT;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream, void**, void** extra) {
  std::vector<Extent> allowed = std::exchange(next_extents, {});
  IN_CONTEXT;
  if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || !extra) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!blocks || blocks > MAX_BLOCKS || !threads || threads > MAX_THREADS) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "invalid argument");
  }
  auto* packed = static_cast<const char*>(extra[1]);
  std::vector<char> arguments(packed, packed + *static_cast<size_t*>(extra[3]));
  if (arguments.size() != function->entry.argument_bytes) {
    return refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the arguments do not fit " + function->name);
  }
  Controls& controls = stand_in_controls;
  ++controls.launches;
  if (controls.launches_until_failure && !--controls.launches_until_failure) {
    enqueue([] { spoil(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"); });
  }
  enqueue([=, reverse = controls.reverse] {
    current = function->module;
    extents = allowed;
    std::string failure =
        run_grid(function->entry, arguments.data(), blocks, threads, reverse, fill_shared_memory);
    if (!failure.empty()) spoil(CUDA_ERROR_ILLEGAL_ADDRESS, function->name + ", " + failure);
  });
  return CUDA_SUCCESS;
}
