cmake_minimum_required(VERSION 3.18)
project(hipgraphs_native LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

python_add_library(_native MODULE WITH_SOABI module.cpp add_nodes.cpp buffers.cpp launcher.cpp read_graph.cpp slots.cpp wait.cpp)
set_target_properties(_native PROPERTIES CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_VISIBILITY_PRESET hidden)
target_compile_options(_native PRIVATE -Wall)
install(TARGETS _native LIBRARY DESTINATION hipgraphs)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(../trace trace)
endif()
