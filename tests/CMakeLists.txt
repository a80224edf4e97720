slimgrad_require_doctest()

# The engine is optimised, so the tests' own code need not be. Nor do they need -march, since they test the choice of kernels.
set(native "")
if(NOT SLIMGRAD_NVCC)
  set(test_flags -O0)
endif()

# All that ctest runs.
add_custom_target(tested)

function(slimgrad_add_suite name)
  slimgrad_add_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE doctest::doctest)
  target_include_directories(${name} BEFORE PRIVATE .)
  target_compile_definitions(${name} PRIVATE
    SLIMGRAD_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_compile_options(${name} PRIVATE ${test_flags})
  target_precompile_headers(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/support/precompiled.hpp>")
  set_target_properties(${name} PROPERTIES DISABLE_PRECOMPILE_HEADERS OFF)
  add_dependencies(tested ${name})
endfunction()

find_program(SLIMGRAD_PYTHON python3)
function(slimgrad_add_python_test name script program)
  add_test(NAME ${name} COMMAND ${SLIMGRAD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${program})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 DISABLED $<NOT:$<BOOL:${SLIMGRAD_PYTHON}>>)
endfunction()

include(distributed/ranks.cmake)
file(GLOB test_files CONFIGURE_DEPENDS */*_test.cpp)

if(NOT SLIMGRAD_NVCC)
  set(sources ${test_files})
  if(NOT ZLIB_FOUND)
    list(FILTER sources EXCLUDE REGEX idx_test)
  endif()
  if(NOT TARGET slimgrad::mpi)
    list(FILTER sources EXCLUDE REGEX ranks_test)
  endif()
  slimgrad_add_suite(suite support/heap.cpp support/main.cpp support/reference.cpp backend/lane_functions.cpp ${sources})
  target_link_libraries(suite PRIVATE $<TARGET_NAME_IF_EXISTS:ZLIB::ZLIB> $<TARGET_NAME_IF_EXISTS:slimgrad::mpi>)
  set_source_files_properties(support/heap.cpp support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

  add_library(test_plugin MODULE runtime/plugin.cpp)
  target_link_libraries(test_plugin PRIVATE slimgrad_program)
  target_compile_options(test_plugin PRIVATE ${test_flags})
  set_target_properties(test_plugin PROPERTIES CXX_VISIBILITY_PRESET hidden DISABLE_PRECOMPILE_HEADERS ON)
  add_dependencies(tested test_plugin)
  target_compile_definitions(suite PRIVATE SLIMGRAD_PLUGIN="${CMAKE_CURRENT_BINARY_DIR}/libtest_plugin${CMAKE_SHARED_MODULE_SUFFIX}"
    SLIMGRAD_DISPATCHES=$<TARGET_EXISTS:slimgrad_avx2>)

  # The suite runs once for each instruction set of the engine, and is skipped for those that the processor lacks. Its
  # long tests are of bookkeeping, so they run once.
  add_test(NAME long_tests COMMAND suite --test-suite=long)
  set_tests_properties(long_tests PROPERTIES COST 20)
  if(TARGET slimgrad_avx2)
    foreach(isa IN ITEMS avx2 avx512)
      add_library(lanes_${isa} OBJECT backend/lane_functions.cpp)
      target_link_libraries(lanes_${isa} PRIVATE slimgrad::slimgrad)
      target_compile_options(lanes_${isa} PRIVATE ${warnings} $<TARGET_PROPERTY:slimgrad_${isa},COMPILE_OPTIONS>)
      target_compile_definitions(lanes_${isa} PRIVATE SLIMGRAD_COMPILED)
      target_link_libraries(suite PRIVATE lanes_${isa})
    endforeach()
    foreach(isa IN ITEMS sse2 avx2 avx512 avx512_bf16)
      add_test(NAME suite_${isa} COMMAND suite --test-suite-exclude=long)
      set_tests_properties(suite_${isa} PROPERTIES ENVIRONMENT SLIMGRAD_ISA=${isa} SKIP_RETURN_CODE 77 COST 20)
    endforeach()
  else()
    add_test(NAME suite COMMAND suite --test-suite-exclude=long)
  endif()

  slimgrad_add_python_test(profile_files profile/check_files.py $<TARGET_FILE:suite>)
  slimgrad_add_program(resnet_logits EXCLUDE_FROM_ALL resnet/logits.cpp)

  set(run_skipped $<TARGET_FILE:suite> --no-skip)
  slimgrad_add_ranks_test(two_ranks 2 ${run_skipped} --test-suite=ranks)
  slimgrad_add_ranks_test(three_ranks_over_tcp 3 ${run_skipped} --test-suite=ranks)
  set_property(TEST three_ranks_over_tcp APPEND PROPERTY ENVIRONMENT OMPI_MCA_btl=self,tcp)
  slimgrad_add_ranks_test(a_rank_leaves 2 ${run_skipped} "--test-case=a rank leaves")
  # A pattern would make ctest ignore the job's status, so a shell prints that.
  set(printing_status sh -c "\"$@\" && echo succeeded || echo \"ended with $?\"" sh)
  slimgrad_add_ranks_test(a_rank_fails 2 ${run_skipped} "--test-case=a rank fails in backward")
  slimgrad_add_ranks_test(a_rank_exits 2 ${run_skipped} "--test-case=a rank exits with an error")
  set_tests_properties(a_rank_fails PROPERTIES PASS_REGULAR_EXPRESSION "fragile. The step was partial.*cannot go on.*ended with 1\n")
  set_tests_properties(a_rank_exits PROPERTIES PASS_REGULAR_EXPRESSION "ended with 3")
  unset(printing_status)
endif()

# The simulator closes pages and switches stacks, which the sanitizers do not follow.
if(NOT CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  include(cuda/cuda.cmake)
endif()

if(SLIMGRAD_EXAMPLES)
  include(examples/examples.cmake)
endif()
