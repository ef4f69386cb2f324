# ROCm 7.2 from Debian's experimental archive, unpacked into the cache. Source tools.sh first.

# apt-get with the lists of sid and experimental alone, and with nothing counted as installed.
unstable_apt() {
    local state=$AQLITE_CACHE/apt-unstable suite mirror
    local options=(-qq -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state/cache"
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Debug::NoLocking=1 -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)")
    if [ ! -e "$state/.complete" ]; then
        mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
        : > "$state/status"
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '!/security/ && !n++')
        for suite in sid experimental; do
            echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
        done > "$state/sources.list"
        apt-get "${options[@]}" update >&2 || return
        touch "$state/.complete"
    fi
    apt-get "${options[@]}" "$@"
}

# unstable_root NAME PACKAGE...: unpacks those packages once, and prints their root.
unstable_root() {
    local root=$AQLITE_CACHE/$1 package
    shift
    if [ ! -e "$root/.complete" ]; then
        rm -rf "$root"
        mkdir -p "$root/packages"
        (cd "$root/packages" && unstable_apt download "$@" >&2) || return
        for package in "$root"/packages/*.deb; do dpkg -x "$package" "$root" || return; done
        rm -r "$root/packages"
        touch "$root/.complete"
    fi
    echo "$root"
}

# Prints a root with today's ROCr, but not what it needs in order to run: usr/include/hsa, and the library.
current_rocr_root() {
    unstable_root rocr-current {libhsa-runtime-dev,libhsa-runtime64-1}/experimental
}

# Prints a folder with today's HIP, ROCr and rocprofiler-register, and all that they need. Run a program
# on them with: FOLDER/ld-linux-x86-64.so.2 --library-path DROP_IN_FOLDER:FOLDER PROGRAM
current_rocm_libraries() {
    local packages=() root
    [ -e "$AQLITE_CACHE/rocm-current/.complete" ] || mapfile -t packages < <(
        unstable_apt -s -t experimental --no-install-recommends install libamdhip64-7 libhsa-runtime64-1 librocprofiler-register-0 |
            sed -n 's/^Inst \([^ ]*\) (\([^ ]*\).*/\1=\2/p')
    root=$(unstable_root rocm-current "${packages[@]}") || return
    echo "$root/usr/lib/x86_64-linux-gnu"
}

# Prints a root with ROCm's OpenCL driver, the loader for such drivers, and clinfo. They run on the libraries above.
current_opencl_root() {
    unstable_root rocm-opencl rocm-opencl-icd/experimental {clinfo,ocl-icd-libopencl1}/sid
}
