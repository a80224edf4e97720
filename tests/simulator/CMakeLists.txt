# slimgrad_simulator: a program that links it is built by the C++ compiler, and runs its GPU code on the CPU.
# The simulator closes pages and switches stacks, which the sanitizers do not follow.
find_package(Boost QUIET COMPONENTS context)
if(NOT TARGET slimgrad::cuda OR NOT TARGET Boost::context OR CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX nccl.cpp)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O3)
slimgrad_add_gpu_engine(simulated_gpu_engine)
target_sources(simulated_gpu_engine PRIVATE ${sources})
target_include_directories(simulated_gpu_engine PUBLIC ..)
target_include_directories(simulated_gpu_engine SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(simulated_gpu_engine PRIVATE -O1 PUBLIC "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/language.hpp")
target_link_libraries(simulated_gpu_engine PUBLIC Boost::context)

# The linker keeps the first copy of an inline function, so the optimised engine goes before the program's own files.
add_library(slimgrad_simulator INTERFACE)
target_link_options(slimgrad_simulator INTERFACE "LINKER:--whole-archive,$<TARGET_FILE:simulated_gpu_engine>,--no-whole-archive")
target_link_libraries(slimgrad_simulator INTERFACE simulated_gpu_engine)
