# shellcheck shell=bash
# Makes bare-metal targets usable. Source it from a script that runs under `set -euo pipefail`.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
WORK=$ROOT/target/firmware

fail() {
    echo "firmware: $*" >&2
    exit 1
}

# Lets cargo build for TARGET: through rustup where that works and DP_SYSROOT is not "private",
# else with a sysroot of our own. Sets SYSROOT to the one in use.
use_target() { # TARGET
    SYSROOT=$(rustc --print sysroot)
    if [[ ${DP_SYSROOT:-} != private ]]; then
        if [[ -d $SYSROOT/lib/rustlib/$1 ]] || rustup target add "$1"; then return; fi
    fi
    local version variable=CARGO_TARGET_${1//-/_}_RUSTFLAGS
    version=$(rustc --version | cut -d' ' -f2)
    local library=$SYSROOT/lib/rustlib/src/rust/library
    SYSROOT=$WORK/sysroot-$version
    if [[ ! -d $SYSROOT/lib/rustlib/$1/lib ]]; then
        if [[ ! -d $library ]]; then
            library=$SYSROOT/source/lib/rustlib/src/rust/library
            command -v micromamba >/dev/null || fail "install rustup, or micromamba for Rust's source"
            [[ -d $library ]] || micromamba create -q -y -p "$SYSROOT/source" -c conda-forge "rust-src=$version"
        fi
        build_core "$1" "$library"
    fi
    export "${variable^^}=--sysroot=$SYSROOT"
}

# Builds `core`, and no `alloc`, into SYSROOT. The variable that names the source is internal to
# Cargo, so check it when Rust is upgraded.
build_core() { # TARGET LIBRARY
    local crate
    crate=$(mktemp -d)
    cargo init -q --lib --vcs none --name empty "$crate"
    echo '#![no_std]' >"$crate/src/lib.rs"
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$2 RUSTFLAGS=-Cembed-bitcode=yes CARGO_PROFILE_RELEASE_OPT_LEVEL=s \
        cargo build -q --release -Zbuild-std=core --target "$1" --manifest-path "$crate/Cargo.toml" --target-dir "$crate/target"
    mkdir -p "$crate/lib" "$SYSROOT/lib/rustlib/$1"
    cp "$crate/target/$1"/release/deps/lib{core,compiler_builtins}-* "$crate/lib"
    mv "$crate/lib" "$SYSROOT/lib/rustlib/$1"
    rm -r "$crate"
}
