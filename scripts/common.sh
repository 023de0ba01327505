# Functions shared by the set-up scripts. They act on the venv at the absolute path $venv.

# run_quietly COMMAND...: prints the command's output only if it fails.
run_quietly() {
  local output
  output=$("$@" 2>&1) || { tail -n 40 <<< "$output" >&2; exit 1; }
}

# pip_install ARGUMENT...
pip_install() {
  run_quietly "$venv/bin/python" -m pip install "$@"
}

get_site_packages() {
  "$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# build_messages PACKAGE SOURCE_DIRECTORY [CMAKE_OPTION...]: installs the messages into the venv.
build_messages() {
  echo "building the messages of $1"
  local build_directory=$venv/build/$1
  local -x PATH=$venv/bin:$PATH AMENT_PREFIX_PATH=$venv${AMENT_PREFIX_PATH:+:$AMENT_PREFIX_PATH}
  [ ! -x "$venv/bin/ninja" ] || local -x CMAKE_GENERATOR=Ninja
  run_quietly cmake -S "$2" -B "$build_directory" -DCMAKE_PREFIX_PATH="$venv" \
    -DCMAKE_INSTALL_PREFIX="$venv" -DPython3_EXECUTABLE="$venv/bin/python" -DBUILD_TESTING=OFF "${@:3}"
  run_quietly cmake --build "$build_directory" --parallel "$(nproc)" --target install
}
