# Settings for this project's own tests, examples and benchmarks. Users of the library get none of them.
include(CheckCXXCompilerFlag)

add_library(slimgrad_program INTERFACE)
target_link_libraries(slimgrad_program INTERFACE slimgrad::compiled $<TARGET_NAME_IF_EXISTS:nlohmann_json::nlohmann_json>)
set(warnings -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${SLIMGRAD_WERROR}>:-Werror>)
# g++ otherwise spends a tenth of a large file's time collecting its garbage.
set(compiler_tuning $<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=2000000>)
target_compile_options(slimgrad_program INTERFACE ${compiler_tuning})
foreach(part IN ITEMS baseline avx2 avx512 avx512_bf16 cudnn)
  if(TARGET slimgrad_${part})
    target_compile_options(slimgrad_${part} PRIVATE ${warnings} ${compiler_tuning})
  endif()
endforeach()

if(SLIMGRAD_NVCC)
  target_link_libraries(slimgrad_program INTERFACE slimgrad::cuda)
  # No -Wpedantic: it objects to the line markers in the code that nvcc generates. Warning 177 calls a function
  # unused if only the CPU's kernels use it; the host compiler still finds those that are.
  target_compile_options(slimgrad_program INTERFACE -Xcompiler=-Wall,-Wextra,-Wshadow -diag-suppress=177
    $<$<BOOL:${SLIMGRAD_WERROR}>:-Werror=all-warnings -Xcompiler=-Werror>)
else()
  target_compile_options(slimgrad_program INTERFACE ${warnings})
endif()

set(native "")
check_cxx_compiler_flag(-march=native SLIMGRAD_HAS_MARCH_NATIVE)
if(SLIMGRAD_NATIVE AND SLIMGRAD_HAS_MARCH_NATIVE)
  set(native $<$<BOOL:${SLIMGRAD_NVCC}>:-Xcompiler=>-march=native)
endif()

# The engine's entry points for the GPU, built once for all the programs that link this. nvcc compiles them, or else the
# C++ compiler does, for the simulator.
function(slimgrad_add_gpu_engine name)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${PROJECT_SOURCE_DIR}/src/whole.hpp\"\n")
  if(NOT SLIMGRAD_NVCC)
    set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
  endif()
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PUBLIC slimgrad_program)
  target_compile_definitions(${name} PUBLIC SLIMGRAD_COMPILED_CUDA)
  set_target_properties(${name} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON OPTIMIZE_DEPENDENCIES ON)
endfunction()

if(SLIMGRAD_NVCC)
  slimgrad_add_gpu_engine(slimgrad_gpu_engine)
endif()

function(slimgrad_add_program name)
  add_executable(${name} ${ARGN})
  if(SLIMGRAD_NVCC)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CUDA)
    # This build only checks that all compiles and links, and the engine is checked with optimisation.
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Check>:-Xcompiler=-O0>)
    target_link_libraries(${name} PRIVATE slimgrad_gpu_engine $<TARGET_NAME_IF_EXISTS:slimgrad::cudnn>)
  endif()
  target_link_libraries(${name} PRIVATE slimgrad_program)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_compile_options(${name} PRIVATE ${native})
  # For a program of one file, a precompiled header of its own would only add to the first build.
  set_target_properties(${name} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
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
