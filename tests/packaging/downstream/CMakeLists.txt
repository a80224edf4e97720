cmake_minimum_required(VERSION 3.21)
project(downstream LANGUAGES CXX)

if(SLIMGRAD_URL)
  include(FetchContent)
  FetchContent_Declare(slimgrad GIT_REPOSITORY ${SLIMGRAD_URL} GIT_TAG main)
  FetchContent_MakeAvailable(slimgrad)
else()
  find_package(slimgrad 0.1 REQUIRED)
endif()

add_executable(with_compiled main.cpp)
target_link_libraries(with_compiled PRIVATE slimgrad::compiled)

add_executable(with_headers main.cpp)
target_link_libraries(with_headers PRIVATE slimgrad::slimgrad)

if(TARGET slimgrad::lm)
  add_executable(with_lm lm.cpp)
  target_link_libraries(with_lm PRIVATE slimgrad::lm)
  set_target_properties(with_lm PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endif()
