// Reads an AMD GPU code object, which is an ELF shared library. Its instructions are never run.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common.h"

namespace standin {

struct CodeObject {
  struct Export {
    std::string name;
    size_t offset;  // Into the image.
    size_t size;
  };

  std::string image;  // The loadable segments, each at its address. Not relocated.
  std::vector<Export> exports;

  // Nothing if the file is not ELF or points outside itself.
  static std::optional<CodeObject> parse(std::string_view file);

  size_t fingerprint() const { return std::hash<std::string>{}(image); }
};

}  // namespace standin
