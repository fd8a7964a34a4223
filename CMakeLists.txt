# Builds qedr-rs with cargo, and says what is installed where. The debs and rpms take their
# files from here: one package for each of the components `provider` and `simulator`.

cmake_minimum_required(VERSION 3.16)
project(qedr-rs LANGUAGES C)
include(GNUInstallDirs)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "qedr-rs supports only Linux on x86-64 and aarch64, "
    "not ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

find_program(CARGO cargo PATHS "$ENV{HOME}/.cargo/bin")
if(NOT CARGO)
  message(FATAL_ERROR "Found no cargo. Put Rust on PATH, or pass -DCARGO=/path/to/cargo.")
endif()

string(COMPARE EQUAL "${CMAKE_SYSTEM_PROCESSOR}" x86_64 is_x86_64)
option(QEDR_SIMULATOR "Build and install qedr-sim (x86-64 only)" ${is_x86_64})
set(QEDR_RUST_TARGET "${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu" CACHE STRING "Rust's target")
set(QEDR_ZSH_DIR "${CMAKE_INSTALL_DATAROOTDIR}/zsh/site-functions"
  CACHE STRING "Where zsh looks for completions")
if("$ENV{CARGO_TARGET_DIR}" STREQUAL "")
  set(cargo_dir "${PROJECT_BINARY_DIR}/cargo")
else()
  set(cargo_dir "$ENV{CARGO_TARGET_DIR}")
endif()
set(QEDR_CARGO_DIR "${cargo_dir}" CACHE PATH "Cargo's target directory")

# Build

get_filename_component(built "${QEDR_CARGO_DIR}/${QEDR_RUST_TARGET}/release" ABSOLUTE)
set(crates --package=qedr-rs --package=qedrctl)
if(QEDR_SIMULATOR)
  list(APPEND crates --package=qedr-sim --package=qedr-sim-preload)
endif()

# cargo can't reach make's job server from here, and would warn of it.
set(environment --unset=MAKEFLAGS)
if(CMAKE_CROSSCOMPILING)
  string(MAKE_C_IDENTIFIER "CARGO_TARGET_${QEDR_RUST_TARGET}_LINKER" linker_variable)
  string(TOUPPER "${linker_variable}" linker_variable)
  list(APPEND environment "${linker_variable}=${CMAKE_C_COMPILER}")
endif()

# Naming the target, even for a native build, keeps RUSTFLAGS away from build scripts.
add_custom_target(crates ALL
  COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${CARGO}" build --release --locked ${crates}
    "--target=${QEDR_RUST_TARGET}" "--target-dir=${QEDR_CARGO_DIR}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

# Install

# The built files stay together, as in cargo's directory, because the programs look for the
# libraries beside themselves. Everything else is a link to them.
set(home "${CMAKE_INSTALL_LIBDIR}/qedr-rs")

# Installs a built file by renaming, so that no program ever loads half of it.
function(install_built component kind file)
  install(${kind} "${built}/${file}" DESTINATION "${home}" RENAME "${file}.new"
    COMPONENT ${component})
  install(CODE [[
    list(POP_BACK CMAKE_INSTALL_MANIFEST_FILES new)
    string(REGEX REPLACE "\\.new$" "" final "${new}")
    file(RENAME "$ENV{DESTDIR}${new}" "$ENV{DESTDIR}${final}")
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${final}")
  ]] COMPONENT ${component})
endfunction()

# Installs `name` in `directory`, as a relative link to the built `file`.
function(install_link component file directory name)
  get_filename_component(from "${directory}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
  get_filename_component(to "${home}/${file}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
  file(RELATIVE_PATH target "${from}" "${to}")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/links")
  file(CREATE_LINK "${target}" "${PROJECT_BINARY_DIR}/links/${name}" SYMBOLIC)
  install(FILES "${PROJECT_BINARY_DIR}/links/${name}" DESTINATION "${directory}"
    COMPONENT ${component})
endfunction()

function(install_program component file)
  install_built(${component} PROGRAMS ${file})
  install_link(${component} ${file} "${CMAKE_INSTALL_BINDIR}" ${file})
endfunction()

# Only the source tarball has CREDITS.
function(install_licences component directory)
  install(FILES LICENSE LICENSE.BSD-2-Clause LICENSE.GPL-2.0-only DESTINATION "${directory}"
    COMPONENT ${component})
  install(FILES CREDITS DESTINATION "${directory}" COMPONENT ${component} OPTIONAL)
endfunction()

install_built(provider FILES libqedr_rs.so)
install_program(provider qedrctl)
install_licences(provider "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DOCDIR}" COMPONENT provider)
install(FILES README.md DESTINATION "${CMAKE_INSTALL_DOCDIR}" COMPONENT provider)

# libibverbs puts its ABI number in the name that it loads: one link for each in our table.
set(table "${PROJECT_SOURCE_DIR}/rdma-core-sys/src/private/generations.rs")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${table}")
file(READ "${table}" rows)
string(REGEX MATCHALL "abi: *[0-9]+" abi_numbers "${rows}")
list(TRANSFORM abi_numbers REPLACE "[^0-9]" "")
list(REMOVE_DUPLICATES abi_numbers)
if(NOT abi_numbers)
  message(FATAL_ERROR "Found no ABI number in ${table}.")
endif()
foreach(abi IN LISTS abi_numbers)
  install_link(provider libqedr_rs.so "${CMAKE_INSTALL_LIBDIR}/libibverbs" libqedr_rs-rdmav${abi}.so)
endforeach()

# Has `program` write its own manual under share/COMPONENT, and installs that.
function(install_manual component program)
  set(share "${PROJECT_BINARY_DIR}/share/${component}")
  add_custom_command(TARGET crates POST_BUILD
    COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} "${built}/${program}" generate "${share}" VERBATIM)
  install(DIRECTORY "${share}/man/" DESTINATION "${CMAKE_INSTALL_MANDIR}" COMPONENT ${component})
endfunction()

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "No CMAKE_CROSSCOMPILING_EMULATOR: leaving out man pages and completions")
else()
  if(QEDR_SIMULATOR)
    install_manual(simulator qedr-sim)
  endif()
  # qedrctl writes its completions there too.
  install_manual(provider qedrctl)
  set(share "${PROJECT_BINARY_DIR}/share/provider")
  install(DIRECTORY "${share}/zsh/site-functions/" DESTINATION "${QEDR_ZSH_DIR}" COMPONENT provider)
  install(DIRECTORY "${share}/bash-completion" "${share}/fish"
    DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}" COMPONENT provider)
endif()

if(QEDR_SIMULATOR)
  install_built(simulator FILES libqedr_sim_preload.so)
  install_program(simulator qedr-sim)
  install_licences(simulator "${CMAKE_INSTALL_DATAROOTDIR}/doc/qedr-simulator")
endif()
