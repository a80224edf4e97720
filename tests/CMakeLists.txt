slimgrad_require_doctest()

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
if(NOT ZLIB_FOUND)
  list(FILTER sources EXCLUDE REGEX idx_test)
endif()
slimgrad_add_program(slimgrad_tests support/main.cpp support/reference.cpp ${sources})
target_link_libraries(slimgrad_tests PRIVATE doctest::doctest $<TARGET_NAME_IF_EXISTS:ZLIB::ZLIB>)
target_include_directories(slimgrad_tests BEFORE PRIVATE .)
target_compile_definitions(slimgrad_tests PRIVATE
  SLIMGRAD_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}" DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
add_test(NAME suite COMMAND slimgrad_tests)
