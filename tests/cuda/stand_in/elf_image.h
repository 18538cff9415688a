// Reads the sections and symbols of an ELF image, which both a cubin and a host library are.
#pragma once

#include <elf.h>

#include <cstring>
#include <span>
#include <string_view>

namespace stand_in {

struct Elf {
  const char* image;

  const Elf64_Ehdr& header() const { return *at<Elf64_Ehdr>(0); }
  bool is_cubin() const { return !memcmp(image, ELFMAG, SELFMAG) && header().e_machine == EM_CUDA; }

  std::span<const Elf64_Shdr> sections() const {
    return {at<Elf64_Shdr>(header().e_shoff), header().e_shnum};
  }

  // Calls `visit(name, symbol)` for each symbol.
  template <class Visit>
  void each_symbol(Visit visit) const {
    for (const Elf64_Shdr& table : sections()) {
      if (table.sh_type != SHT_SYMTAB) continue;
      const char* names = at<char>(sections()[table.sh_link].sh_offset);
      std::span symbols(at<Elf64_Sym>(table.sh_offset), table.sh_size / sizeof(Elf64_Sym));
      for (const Elf64_Sym& symbol : symbols) visit(std::string_view(names + symbol.st_name), symbol);
    }
  }

  template <class T>
  const T* at(size_t offset) const {
    return reinterpret_cast<const T*>(image + offset);
  }
};

}  // namespace stand_in
