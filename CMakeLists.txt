cmake_minimum_required(VERSION 3.26)
project(transcribe_ggml C CXX)

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(FATAL_ERROR "The kernels need GCC or clang. On Windows, set CC=clang, CXX=clang++ and CMAKE_GENERATOR=Ninja.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)

# Native files form a package of their own, so that Python started in a checkout still finds them.
set(NATIVE_PACKAGE _transcribe_ggml)
set(CMAKE_INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(processor "${CMAKE_SYSTEM_PROCESSOR}")
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(processor "${CMAKE_OSX_ARCHITECTURES}")
endif()
string(REGEX MATCH "^(x86_64|AMD64|amd64)$" X86 "${processor}")
string(REGEX MATCH "^(aarch64|arm64)$" ARM "${processor}")

# Sets `result` to the folder that `option` names, or else to what the calling folder's pin.json does.
function(pinned_folder result option description)
  set(${option} "" CACHE PATH "${description}")
  set(folder "${${option}}")
  if(NOT folder)
    if(SKBUILD_STATE STREQUAL "sdist")
      set(bundle --bundle)
    endif()
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/vendor/fetch.py" "${CMAKE_CURRENT_SOURCE_DIR}" ${bundle}
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "pip could not download what ${CMAKE_CURRENT_SOURCE_DIR}/pin.json names. Check that pip "
                          "reaches its index, or name a local copy with -Ccmake.define.${option}=FOLDER.")
    endif()
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

add_subdirectory(vendor/ggml)
add_subdirectory(vendor/silero)

set(declarations csrc/ggml_declarations.h csrc/shim.h csrc/kernels/kernels.h)
list(TRANSFORM declarations PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
add_custom_command(
  OUTPUT native.c
  COMMAND Python::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/csrc/generate.py" native.c ${declarations}
  DEPENDS csrc/generate.py ${declarations})

python_add_library(native MODULE USE_SABI 3.14 WITH_SOABI
  native.c csrc/shim.c csrc/mel.c csrc/profile.c csrc/kernels/dispatch.c)
# Only these files may use instructions that a CPU can lack; dispatch.c hands them out at run time.
if(X86)
  target_sources(native PRIVATE csrc/kernels/avx2.c csrc/kernels/avxvnni.c csrc/kernels/avx512.c)
  set_source_files_properties(csrc/kernels/avx2.c csrc/kernels/avxvnni.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(csrc/kernels/avx512.c PROPERTIES COMPILE_OPTIONS
    "-mfma;-mavx512f;-mavx512vl;-mavx512dq;-mavx512bw;-mavx512vnni")
elseif(ARM)
  target_sources(native PRIVATE csrc/kernels/dotprod.c csrc/kernels/i8mm.c)
  set_source_files_properties(csrc/kernels/dotprod.c PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
  set_source_files_properties(csrc/kernels/i8mm.c PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod+i8mm)
  # GCC's early scheduling hoists the tiles' loads until their sums spill.
  target_compile_options(native PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
# The tiles need their constants folded, so they do not build without optimisation.
target_compile_options(native PRIVATE -O3 -fno-math-errno -ffp-contract=fast)
target_compile_definitions(native PRIVATE _USE_MATH_DEFINES)
set_target_properties(native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(native PRIVATE csrc)
target_link_libraries(native PRIVATE ggml-base)
install(TARGETS native DESTINATION ${NATIVE_PACKAGE} COMPONENT wheel)
