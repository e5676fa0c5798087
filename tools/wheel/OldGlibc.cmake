# Lets an executable that is linked against a new glibc run on glibc 2.28.

execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE glibc ERROR_QUIET)
string(REGEX MATCH "[0-9.]+" glibc "${glibc}")
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR NOT glibc VERSION_GREATER_EQUAL 2.34)
  return()
endif()

# glibc keeps the old version of each function that has got a new one. A
# function of that name, which jumps to the old version, takes every call.
set(jumps)
foreach(library libc.so.6 libm.so.6)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=${library}
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${path}
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TWi] [a-z0-9_]+@@GLIBC_2\\.(29|[3-9][0-9])" renewed "${symbols}")
  list(TRANSFORM renewed REPLACE " . (.+)@@.*" "\\1")
  list(REMOVE_ITEM renewed __libc_start_main)
  foreach(name ${renewed})
    string(REGEX MATCHALL " ${name}@GLIBC_2\\.(1?[0-9]|2[0-8])(\\.[0-9]+)?\n" old "${symbols}")
    if(old)
      list(SORT old COMPARE NATURAL)
      list(GET old -1 newest)
      string(STRIP ${newest} newest)
      string(APPEND jumps "QAT_JUMP(${name}, \"${newest}\");\n")
    endif()
  endforeach()
endforeach()
file(CONFIGURE OUTPUT OldVersions.inc CONTENT "@jumps@" @ONLY)

target_sources(QatWheelShims PRIVATE OldGlibc.c)
target_include_directories(QatWheelShims PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(QatWheelShims PRIVATE -ffunction-sections -fvisibility=hidden)
# These held many of the functions before 2.34, and must come before libc.
target_link_libraries(QatStaticTools PRIVATE
  -Wl,--push-state,--no-as-needed -l:libpthread.so.0 -l:libdl.so.2 -Wl,--pop-state)
