cmake_minimum_required(VERSION 3.18)
project(hipgraphs_native LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(SKBUILD_SABI_COMPONENT) # free-threaded Python has no stable ABI
  set(stable_abi USE_SABI 3.11)
endif()

python_add_library(_native MODULE WITH_SOABI ${stable_abi}
  module.cpp kernel_nodes.cpp buffers.cpp guards.cpp inference.cpp instances.cpp kernel_method.cpp launcher.cpp read_graph.cpp same_launches.cpp slots.cpp wait.cpp
  worker.cpp dict_watcher.cpp shortcut.cpp)
set_target_properties(_native PROPERTIES CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_VISIBILITY_PRESET hidden)
target_compile_options(_native PRIVATE -Wall -fno-plt -pthread)
target_link_options(_native PRIVATE -pthread)
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS _native LIBRARY DESTINATION hipgraphs)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(../trace trace)
endif()
