set(manual ${CMAKE_CURRENT_BINARY_DIR}/ptagent.1.gz)
add_custom_command(OUTPUT ${manual}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/write-manual $<TARGET_FILE:ptagent> ${manual}
  DEPENDS ptagent write-manual)
add_custom_target(manual ALL DEPENDS ${manual})

# Relative to the file itself, so that it holds for a prefix chosen at install time.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
configure_file(ptagent.pc.in ptagent.pc @ONLY)

install(TARGETS ptagent stub)
install(TARGETS core DESTINATION ${CMAKE_INSTALL_LIBDIR}/ptagent)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/agent/include/ TYPE INCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ptagent.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES completion.bash RENAME ptagent
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(DIRECTORY ../systemd ../docker ../kubernetes ../prometheus ../alloy ../grafana
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/deploy)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ptagent authors")
set(CPACK_PACKAGE_DESCRIPTION "Preloaded or attached, ptagent records a program's calls with Intel \
PT,\nor samples its stacks, and serves the result over HTTP.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
