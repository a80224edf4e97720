# Defines slimgrad::cudnn if slimgrad::cuda, cuDNN 9 and the headers of its front end are there. Both the source tree and the
# installed package use this file. Its one source is built only if a program links it.
if(TARGET slimgrad::cudnn OR NOT TARGET slimgrad::cuda)
  return()
endif()
find_path(SLIMGRAD_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT PATH_SUFFIXES include)
find_library(SLIMGRAD_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT PATH_SUFFIXES lib)
find_path(SLIMGRAD_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_FRONTEND_ROOT PATH_SUFFIXES include)
if(NOT SLIMGRAD_CUDNN_INCLUDE_DIR OR NOT SLIMGRAD_CUDNN_LIBRARY OR NOT SLIMGRAD_CUDNN_FRONTEND_DIR OR NOT CUDA_nvrtc_LIBRARY)
  return()
endif()

# An object, because nothing refers to it: it offers itself as the program starts. It only builds graphs, so it is not worth
# the minutes that optimising it takes.
add_library(slimgrad_cudnn OBJECT EXCLUDE_FROM_ALL ${slimgrad_sources}/cudnn.cpp)
target_link_libraries(slimgrad_cudnn PRIVATE slimgrad::slimgrad)
target_include_directories(slimgrad_cudnn SYSTEM PRIVATE
  ${SLIMGRAD_CUDNN_FRONTEND_DIR} ${SLIMGRAD_CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(slimgrad_cudnn PRIVATE -O0)
set_target_properties(slimgrad_cudnn PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)

add_library(slimgrad::cudnn INTERFACE IMPORTED GLOBAL)
target_link_libraries(slimgrad::cudnn INTERFACE
  slimgrad_cudnn $<TARGET_OBJECTS:slimgrad_cudnn> slimgrad::cuda ${SLIMGRAD_CUDNN_LIBRARY} ${CUDA_nvrtc_LIBRARY})
