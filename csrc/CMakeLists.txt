cmake_minimum_required(VERSION 3.24)
project(reid_layers LANGUAGES CXX)

option(REID_CUDA "Build the CUDA kernels" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(${PROJECT_SOURCE_DIR})
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-fno-math-errno;-fno-trapping-math>")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  link_libraries(OpenMP::OpenMP_CXX)
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
pybind11_add_module(_reid_layers_native NO_EXTRAS bindings.cpp ${cpu_sources})

# These are built again for each wider instruction set.
set(vector_sources
    cpu/batch_triplet_loss.cpp
    cpu/cadl_search.cpp
    cpu/consistent_association.cpp
    cpu/grow_identities.cpp
    cpu/keep_candidates.cpp
    cpu/match_complete.cpp
    cpu/match_open.cpp
    cpu/project_rows.cpp
    cpu/rank_matches.cpp
    cpu/reranking.cpp
    cpu/run_net.cpp
    cpu/settle_identities.cpp
    cpu/symmetrize.cpp
    cpu/triplet_maha_loss.cpp
    cpu/triplet_selection.cpp
    cpu/weigh_groups.cpp)

# The linker keeps the first copy of a shared inline function, so the sets must come from narrowest
# to widest.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  foreach(isa avx2 avx512)
    add_library(${isa} OBJECT ${vector_sources})
    target_compile_options(${isa} PRIVATE ${${isa}_flags})
    target_compile_definitions(${isa} PRIVATE REID_ISA=${isa})
    target_link_libraries(_reid_layers_native PRIVATE ${isa})
  endforeach()
endif()

if(REID_CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cu)
  target_sources(_reid_layers_native PRIVATE ${cuda_sources})
  set_target_properties(_reid_layers_native PROPERTIES CUDA_RUNTIME_LIBRARY Static
                                                       CUDA_STANDARD 17)
  target_compile_options(_reid_layers_native PRIVATE
                         "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  set_property(SOURCE bindings.cpp PROPERTY COMPILE_DEFINITIONS
               "REID_CUDA_VERSION=\"${CMAKE_CUDA_COMPILER_VERSION}\""
               "REID_CUDA_ARCHITECTURES=\"${architectures}\"")
endif()
