# Settings for this project's own tests, examples and benchmarks. Users of the library get none of them.
include(CheckCXXCompilerFlag)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)

slimgrad_require_json()
add_library(slimgrad_program INTERFACE)
target_link_libraries(slimgrad_program INTERFACE nlohmann_json::nlohmann_json)
if(SLIMGRAD_NVCC)
  target_link_libraries(slimgrad_program INTERFACE slimgrad::cuda)
  # No -Wpedantic: it objects to the line markers in the code that nvcc generates. Warning 177 calls a function
  # unused if only the CPU's kernels use it; the host compiler still finds those that are.
  target_compile_options(slimgrad_program INTERFACE -Xcompiler=-Wall,-Wextra,-Wshadow -diag-suppress=177 
    $<$<BOOL:${SLIMGRAD_WERROR}>:-Werror=all-warnings -Xcompiler=-Werror>)
else()
  target_link_libraries(slimgrad_program INTERFACE slimgrad::slimgrad)
  target_compile_options(slimgrad_program INTERFACE -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${SLIMGRAD_WERROR}>:-Werror>)
endif()
check_cxx_compiler_flag(-march=native SLIMGRAD_HAS_MARCH_NATIVE)
if(SLIMGRAD_NATIVE AND SLIMGRAD_HAS_MARCH_NATIVE)
  target_compile_options(slimgrad_program INTERFACE $<$<BOOL:${SLIMGRAD_NVCC}>:-Xcompiler=>-march=native)
endif()

function(slimgrad_add_program name)
  add_executable(${name} ${ARGN})
  if(SLIMGRAD_NVCC)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CUDA)
  endif()
  target_link_libraries(${name} PRIVATE slimgrad_program)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
endfunction()

# For the programs that can run under mpirun.
add_library(slimgrad_ranks INTERFACE)
set(ranks_target slimgrad::mpi)
if(SLIMGRAD_NVCC)
  set(ranks_target slimgrad::nccl)
endif()
if(TARGET ${ranks_target})
  target_link_libraries(slimgrad_ranks INTERFACE ${ranks_target})
  target_compile_definitions(slimgrad_ranks INTERFACE EXAMPLES_HAVE_RANKS)
endif()

# For the gzipped data of the fashion_mnist example.
find_package(ZLIB)
if(NOT ZLIB_FOUND)
  message(STATUS "slimgrad: zlib was not found, so the fashion_mnist example and its tests are left out")
endif()
