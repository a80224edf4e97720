cmake_minimum_required(VERSION 3.21)
project(mixed LANGUAGES CXX CUDA)
find_package(slimgrad 0.1 REQUIRED)

add_library(host OBJECT host.cpp)
add_library(device OBJECT device.cu)
target_link_libraries(host PRIVATE slimgrad::slimgrad)
target_link_libraries(device PRIVATE slimgrad::cuda)

add_executable(host_first $<TARGET_OBJECTS:host> $<TARGET_OBJECTS:device>)
add_executable(device_first $<TARGET_OBJECTS:device> $<TARGET_OBJECTS:host>)
target_link_libraries(host_first PRIVATE slimgrad::cuda)
target_link_libraries(device_first PRIVATE slimgrad::cuda)

add_library(host_call OBJECT EXCLUDE_FROM_ALL host_call.cu)
target_link_libraries(host_call PRIVATE slimgrad::cuda)
