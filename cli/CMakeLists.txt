# The slimgrad program. It is left out, with a note, if a library that it needs is missing.
find_package(CLI11 2.1 QUIET NO_MODULE)
find_package(CURL QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT (TARGET slimgrad::lm AND CLI11_FOUND AND CURL_FOUND AND OpenSSL_FOUND))
  message(STATUS "slimgrad: the program is left out. It needs nlohmann/json, ICU, libcsv, CLI11, libcurl and OpenSSL; see docs/building.md")
  return()
endif()

# It may be packaged for other machines, and the engine chooses its kernels at run time.
set(native "")
slimgrad_add_program(slimgrad_cli main.cpp)
set_target_properties(slimgrad_cli PROPERTIES OUTPUT_NAME slimgrad RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(slimgrad_cli PRIVATE slimgrad::lm CLI11::CLI11 CURL::libcurl OpenSSL::Crypto slimgrad_ranks)
target_compile_definitions(slimgrad_cli PRIVATE $<$<TARGET_EXISTS:${ranks_target}>:SLIMGRAD_CLI_RANKS>)
if(NOT SLIMGRAD_NVCC)
  # The engine has its kernels, so more optimisation would only slow the build.
  target_compile_options(slimgrad_cli PRIVATE -O1)
endif()
if(SLIMGRAD_INSTALL)
  install(TARGETS slimgrad_cli OPTIONAL)
endif()
