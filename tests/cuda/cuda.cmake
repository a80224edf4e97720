# The GPU's suite is built by nvcc for a real GPU, or else by the C++ compiler for the simulator.
file(GLOB suites CONFIGURE_DEPENDS cuda/*_suite.cu)
list(APPEND suites cuda/main.cu)

if(SLIMGRAD_NVCC)
  slimgrad_add_suite(gpu_suite ${suites})
  set_tests_properties(gpu_suite PROPERTIES SKIP_RETURN_CODE 77)
  if(SLIMGRAD_EXAMPLES)
    add_custom_target(gpu_programs DEPENDS gpu_suite memory_policies bench_steps)
  endif()
  return()
endif()

find_package(Boost QUIET COMPONENTS context)
if(NOT TARGET slimgrad::cuda OR NOT TARGET Boost::context)
  add_test(NAME simulated_gpu_suite COMMAND ${CMAKE_COMMAND} -E echo "Skipped: it needs the CUDA toolkit and Boost.Context")
  set_tests_properties(simulated_gpu_suite PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

file(GLOB simulator CONFIGURE_DEPENDS simulator/*.cpp)
slimgrad_add_suite(simulated_gpu_suite ${suites} ${simulator})
set_source_files_properties(${suites} PROPERTIES LANGUAGE CXX)
target_link_libraries(simulated_gpu_suite PRIVATE Boost::context)
target_include_directories(simulated_gpu_suite SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(simulated_gpu_suite PRIVATE -O1 -include ${CMAKE_CURRENT_SOURCE_DIR}/simulator/language.hpp)
# The simulator handles the traps on device memory itself.
target_compile_definitions(simulated_gpu_suite PRIVATE DOCTEST_CONFIG_NO_POSIX_SIGNALS)
