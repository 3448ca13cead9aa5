# Test-only build: the CUDA kernels as plain C++ on the emulator, and the emulator's own probes.
cmake_minimum_required(VERSION 3.24)
project(resolvent_emulation LANGUAGES CXX)

set(SANITIZER "" CACHE STRING "Empty, address (with undefined behaviour) or thread")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# `#pragma unroll` is nvcc's, and kernels view shared memory as several types.
add_compile_options(-Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import pybind11; print(pybind11.get_include(), end='')"
  OUTPUT_VARIABLE pybind11_include COMMAND_ERROR_IS_FATAL ANY)

add_library(emulator OBJECT block.cpp fiber.cpp runtime.cpp)
target_include_directories(emulator PUBLIC .)
target_compile_options(emulator PRIVATE -O2)

# INTERFACE: the kernels are instrumented, the emulator is not.
if(SANITIZER STREQUAL "address")
  target_compile_definitions(emulator PRIVATE RV_SANITIZE_ADDRESS)
  # The checks left out more than double the time to compile, and find little that ASan does not.
  set(instrumentation -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-sanitize=null,pointer-overflow,object-size,vptr
                      -fno-sanitize-address-use-after-scope)
elseif(SANITIZER STREQUAL "thread")
  target_compile_definitions(emulator PRIVATE RV_SANITIZE_THREAD)
  set(instrumentation -fsanitize=thread)
elseif(SANITIZER)
  message(FATAL_ERROR "SANITIZER must be empty, address or thread, not ${SANITIZER}")
endif()
target_compile_options(emulator INTERFACE -O1 -g1 ${instrumentation})
target_link_options(emulator INTERFACE ${instrumentation})

cmake_path(SET csrc NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../../csrc")
file(GLOB kernels CONFIGURE_DEPENDS "${csrc}/cuda/*.cu")
set_source_files_properties(${kernels} probes.cu PROPERTIES LANGUAGE CXX)

Python_add_library(_emulated MODULE "${csrc}/module.cpp" ${kernels})
target_include_directories(_emulated PRIVATE "${csrc}")
target_include_directories(_emulated SYSTEM PRIVATE "${pybind11_include}")
target_compile_definitions(_emulated PRIVATE RV_EMULATED)
target_link_libraries(_emulated PRIVATE emulator)
# Forced inlining makes functions so large that they take minutes to instrument.
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_DEFINITIONS "RV_TARGET=cuda;always_inline=;flatten=")
# Optimising the bindings would take longer than all the calls that the tests make to them.
set_source_files_properties("${csrc}/module.cpp" PROPERTIES
  COMPILE_DEFINITIONS "RV_WITH_CUDA;RV_MODULE=_emulated" COMPILE_OPTIONS -O0)

add_library(probes MODULE probes.cu)
target_link_libraries(probes PRIVATE emulator)
