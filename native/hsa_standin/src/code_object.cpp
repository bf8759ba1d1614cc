#include "code_object.h"

#include <elf.h>

#include <algorithm>
#include <stdexcept>

using namespace standin;

namespace {

std::string_view slice(std::string_view file, size_t offset, size_t size) {
  const std::string_view part = file.substr(offset, size);
  if (part.size() != size) throw std::out_of_range("past the end of the code object");
  return part;
}

template <class Record>
std::vector<Record> read_table(std::string_view file, size_t offset, size_t count) {
  const std::string_view bytes = slice(file, offset, count * sizeof(Record));
  std::vector<Record> table(count);
  bytes.copy(reinterpret_cast<char*>(table.data()), bytes.size());
  return table;
}

std::string read_image(std::string_view file, const Elf64_Ehdr& header) {
  std::string image;
  for (const Elf64_Phdr& segment : read_table<Elf64_Phdr>(file, header.e_phoff, header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    image.resize(std::max(image.size(), segment.p_vaddr + segment.p_memsz));
    image.replace(segment.p_vaddr, segment.p_filesz, slice(file, segment.p_offset, segment.p_filesz));
  }
  return image;
}

std::vector<CodeObject::Export> read_exports(std::string_view file, const Elf64_Ehdr& header) {
  std::vector<CodeObject::Export> exports;
  const auto sections = read_table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_DYNSYM) continue;
    for (const Elf64_Sym& symbol : read_table<Elf64_Sym>(file, section.sh_offset, section.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx == SHN_UNDEF) continue;
      const std::string_view name = file.substr(sections.at(section.sh_link).sh_offset + symbol.st_name);
      exports.push_back({std::string(name.substr(0, name.find('\0'))), symbol.st_value, symbol.st_size});
    }
  }
  return exports;
}

}  // namespace

std::optional<CodeObject> CodeObject::parse(std::string_view file) {
  if (!file.starts_with(ELFMAG)) return std::nullopt;
  try {
    const Elf64_Ehdr header = read_table<Elf64_Ehdr>(file, 0, 1).front();
    return CodeObject{read_image(file, header), read_exports(file, header)};
  } catch (const std::exception&) {
    return std::nullopt;
  }
}
