# Installs test tools on demand. Source it, then call the function for what you need.
# Downloads go to $AQLITE_CACHE; a tool that cannot be installed fails the caller.

AQLITE_CACHE=${AQLITE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/aqlite}
mkdir -p "$AQLITE_CACHE"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# alone FUNCTION ARGUMENT...: runs an installer while no other step's is running.
alone() {
    if [ -n "${installing:-}" ]; then "$@"; else (flock 9 && installing=1 "$@") 9>"$AQLITE_CACHE/lock"; fi
}

# need_packages NAME...: Debian packages.
need_packages() { alone install_packages "$@"; }
install_packages() {
    local name missing=()
    for name in "$@"; do
        dpkg-query -W -f '${Status}' "$name" 2>/dev/null | grep -q 'ok installed' || missing+=("$name")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    as_root apt-get -qq update >&2 || return
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
        install -y --no-install-recommends "${missing[@]}" >&2
}

# conda_prefix NAME ARGUMENT...: installs conda-forge packages once and prints their prefix.
conda_prefix() { alone install_from_conda "$@"; }
install_from_conda() {
    local prefix=$AQLITE_CACHE/$1 installer
    shift
    if [ ! -e "$prefix/.complete" ]; then
        installer=$(command -v micromamba || command -v mamba || command -v conda) ||
            { echo "installing $* needs micromamba, mamba or conda on PATH" >&2; return 1; }
        rm -rf "$prefix"
        "$installer" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return
        touch "$prefix/.complete"
    fi
    echo "$prefix"
}

# Prints the prefix of ROCr 6.3.3: lib/libhsa-runtime64.so.1 and include/hsa.
rocr_prefix() {
    conda_prefix rocr rocr-runtime=6.3.3
}

# Prints the prefix of a Rust toolchain that has the standard library's source.
rust_source_prefix() {
    conda_prefix rust-1.95.0 --no-deps rust=1.95.0 rust-src=1.95.0 \
        "rust-std-$(uname -m)-unknown-linux-gnu=1.95.0"
}

# cross_cargo TARGET COMMAND ARGUMENT...: cargo for another target. Uses the target's prebuilt
# library where rustup has installed it, and otherwise builds that library from source.
cross_cargo() {
    local target=$1 command=$2 library=core prefix
    shift 2
    [[ $target != *-linux-* ]] || library=std
    if [ -d "$(rustc --print target-libdir --target "$target")" ]; then
        cargo "$command" --target "$target" "$@"
    else
        prefix=$(rust_source_prefix) || return
        PATH=$prefix/bin:$PATH RUSTC_BOOTSTRAP=1 \
            cargo "$command" -Zbuild-std=$library --target "$target" "$@"
    fi
}

# linted COMMAND...: Clippy checks each workspace crate that the command builds, and a warning fails
# it. A separate `cargo clippy` would compile a cross target's standard library a second time.
linted() {
    RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings "$@"
}

# Prints a folder that holds QEMU's Arm and RISC-V machines, and qemu-aarch64. The packages are
# unpacked into the cache, since installing them can displace another version of QEMU's tools.
qemu_folder() { alone unpack_qemu; }
unpack_qemu() {
    local root=$AQLITE_CACHE/qemu name package
    if [ ! -e "$root/.complete" ]; then
        rm -rf "$root"
        mkdir -p "$root/bin" "$root/packages"
        as_root apt-get -qq update >&2
        # QEMU and whichever of its libraries this machine lacks.
        (cd "$root/packages" && apt-get -qq download $(
            apt-get -s install --no-install-recommends qemu-system-arm qemu-system-misc qemu-user |
                awk '$1 == "Inst" { print $2 }'
        ) qemu-system-{arm,misc,common,data} qemu-user) >&2 || return
        for package in "$root"/packages/*.deb; do dpkg -x "$package" "$root" || return; done
        rm -r "$root/packages"
        touch "$root/.complete"
    fi
    for name in qemu-system-{riscv32,riscv64,arm,aarch64} qemu-aarch64; do
        [ ! -x "$root/bin/$name" ] || continue
        printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
            "$root/usr/lib/$(uname -m)-linux-gnu:$root/lib/$(uname -m)-linux-gnu" \
            "$root/usr/bin/$name" >"$root/bin/$name"
        chmod +x "$root/bin/$name"
    done
    echo "$root/bin"
}
