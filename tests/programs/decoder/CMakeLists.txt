enable_language(CXX)

function(add_awkward name)
  add_executable(${name} awkward.cc)
  target_compile_options(${name} PRIVATE -O2 ${ARGN})
  target_link_options(${name} PRIVATE -Wl,-z,lazy)
endfunction()

add_awkward(awkward)
add_awkward(awkward_stripped)
target_link_options(awkward_stripped PRIVATE -s -rdynamic)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_awkward(awkward_thunks -fcf-protection=none -mindirect-branch=thunk -mfunction-return=thunk)
  add_awkward(awkward_inline_thunks -fcf-protection=none -mindirect-branch=thunk-inline)
  # clang-tidy doesn't know these options.
  set_target_properties(awkward_thunks awkward_inline_thunks PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
