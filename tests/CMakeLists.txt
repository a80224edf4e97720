slimgrad_require_doctest()

# All that ctest runs.
add_custom_target(tested)

function(slimgrad_add_suite name)
  slimgrad_add_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE doctest::doctest)
  target_include_directories(${name} BEFORE PRIVATE .)
  target_compile_definitions(${name} PRIVATE
    SLIMGRAD_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  add_dependencies(tested ${name})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

find_program(SLIMGRAD_PYTHON python3)
function(slimgrad_add_python_test name script program)
  add_test(NAME ${name} COMMAND ${SLIMGRAD_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${program})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 DISABLED $<NOT:$<BOOL:${SLIMGRAD_PYTHON}>>)
endfunction()

include(distributed/ranks.cmake)

if(NOT SLIMGRAD_NVCC)
  file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
  if(NOT ZLIB_FOUND)
    list(FILTER sources EXCLUDE REGEX idx_test)
  endif()
  if(NOT TARGET slimgrad::mpi)
    list(FILTER sources EXCLUDE REGEX ranks_test)
  endif()
  slimgrad_add_suite(suite support/heap.cpp support/main.cpp support/reference.cpp ${sources})
  target_link_libraries(suite PRIVATE $<TARGET_NAME_IF_EXISTS:ZLIB::ZLIB> $<TARGET_NAME_IF_EXISTS:slimgrad::mpi>)
  # Every file would otherwise compile the whole engine again.
  set_target_properties(suite PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_source_files_properties(support/heap.cpp support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  target_compile_options(suite PRIVATE $<$<CONFIG:Release>:-O2>)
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
