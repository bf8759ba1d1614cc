#include "loader.h"

#include <list>
#include <map>

#include "code_object.h"

using namespace standin;

namespace {

constexpr std::string_view kDescriptorSuffix = ".kd";

struct Symbol {
  std::string name;
  char* address;
  size_t size;

  bool is_kernel() const { return name.ends_with(kDescriptorSuffix); }
};

// As in AMD's loader, a code object is one segment, which has a second copy for the host.
struct Image {
  hsa_agent_t agent;
  std::string_view file;  // Borrowed: its owner may free it once it is loaded.
  std::string on_device, on_host;
};

struct Executable {
  std::list<Image> images;
  std::list<Symbol> symbols;
};

auto& frozen_executables = immortal<std::list<const Executable*>>();
auto& kernels_by_address = immortal<std::map<uint64_t, LoadedKernel>>();

void add_kernel(const Symbol& symbol, size_t code_fingerprint) {
  LoadedKernel kernel{symbol.name.substr(0, symbol.name.size() - kDescriptorSuffix.size()), code_fingerprint, {}};
  std::memcpy(&kernel.descriptor, symbol.address, sizeof kernel.descriptor);
  Lock lock(state_mutex);
  kernels_by_address[address_of(symbol.address)] = kernel;
}

}  // namespace

const LoadedKernel* standin::find_kernel(uint64_t kernel_object) {
  const auto found = kernels_by_address.find(kernel_object);
  return found == kernels_by_address.end() ? nullptr : &found->second;
}

extern "C" {

hsa_status_t hsa_code_object_reader_create_from_memory(const void* file, size_t size, hsa_code_object_reader_t* reader) {
  return answer(reader, new std::string_view(static_cast<const char*>(file), size));
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) {
  delete from_handle<std::string_view>(reader);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t, const char*,
                                       hsa_executable_t* executable) {
  return answer(executable, new Executable);
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t handle, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader, const char*,
                                                   hsa_loaded_code_object_t*) {
  const std::string_view file = *from_handle<std::string_view>(reader);
  const std::optional<CodeObject> code = CodeObject::parse(file);
  if (!code) return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
  const size_t fingerprint = code->fingerprint();
  Executable* executable = from_handle<Executable>(handle);
  std::string& image = executable->images.emplace_back(Image{agent, file, code->image, code->image}).on_device;
  for (const auto& [name, offset, size] : code->exports) {
    if (offset + size > image.size()) return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
    const Symbol& symbol = executable->symbols.emplace_back(Symbol{name, image.data() + offset, size});
    if (symbol.is_kernel()) add_kernel(symbol, fingerprint);
  }
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_freeze(hsa_executable_t handle, const char*) {
  Lock lock(state_mutex);
  frozen_executables.push_back(from_handle<Executable>(handle));
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_destroy(hsa_executable_t handle) {
  Executable* executable = from_handle<Executable>(handle);
  Lock lock(state_mutex);
  for (const Symbol& symbol : executable->symbols) kernels_by_address.erase(address_of(symbol.address));
  frozen_executables.remove(executable);
  delete executable;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char* name, const hsa_agent_t*,
                                               hsa_executable_symbol_t* found) {
  for (const Symbol& symbol : from_handle<Executable>(executable)->symbols) {
    if (symbol.name == name) return answer(found, &symbol);
  }
  return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
}

hsa_status_t hsa_executable_iterate_symbols(hsa_executable_t executable,
                                            hsa_status_t (*visit)(hsa_executable_t, hsa_executable_symbol_t, void*),
                                            void* data) {
  for (const Symbol& symbol : from_handle<Executable>(executable)->symbols) {
    if (hsa_status_t status = visit(executable, {address_of(&symbol)}, data)) return status;
  }
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle, hsa_executable_symbol_info_t attribute,
                                            void* value) {
  const Symbol* symbol = from_handle<Symbol>(handle);
  switch (attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
      return answer(value, symbol->is_kernel() ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS:
      return answer(value, symbol->address);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE:
      return answer<uint32_t>(value, symbol->size);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK:
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_IS_CONST:
      return answer(value, false);
    default:
      return unknown_attribute("symbol", attribute);
  }
}

hsa_status_t hsa_ven_amd_loader_query_host_address(const void* device_address, const void** host_address) {
  Lock lock(state_mutex);
  for (const Executable* executable : frozen_executables) {
    for (const Image& image : executable->images) {
      const uint64_t offset = address_of(device_address) - address_of(image.on_device.data());
      if (offset < image.on_device.size()) return answer(host_address, image.on_host.data() + offset);
    }
  }
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_ven_amd_loader_query_segment_descriptors(hsa_ven_amd_loader_segment_descriptor_t* descriptors,
                                                          size_t* count) {
  if (!count || (*count == 0) != (descriptors == nullptr)) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  std::vector<hsa_ven_amd_loader_segment_descriptor_t> all;
  Lock lock(state_mutex);
  for (const Executable* executable : frozen_executables) {
    for (const Image& image : executable->images) {
      all.push_back({image.agent, {address_of(executable)}, HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY,
                     image.file.data(), image.file.size(), 0, image.on_device.data(), image.on_device.size()});
    }
  }
  if (*count == 0) return answer(count, all.size());
  if (*count != all.size()) return HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
  std::copy(all.begin(), all.end(), descriptors);
  return HSA_STATUS_SUCCESS;
}

}  // extern "C"
