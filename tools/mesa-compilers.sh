#!/bin/sh
# Unpacks Mesa's Vulkan drivers from Debian 13's backports into a folder, for benchmarks/vendors.py.
# It needs an x86-64 system with apt, Debian's archive keyring, gcc and Python. It installs nothing.
#
#     tools/mesa-compilers.sh FOLDER [DEBIAN_MIRROR]
set -eu

[ $# -ge 1 ] || { echo "usage: $0 FOLDER [DEBIAN_MIRROR]" >&2; exit 2; }
mirror=${2:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
[ -n "$mirror" ] || { echo "apt knows no mirror of Debian: give one as the second argument" >&2; exit 2; }
mkdir -p "$1"
root=$(cd "$1" && pwd)
libraries=$root/usr/lib/x86_64-linux-gnu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# apt gets lists of its own and an empty status, so it fetches every dependency, down to the C library.
mkdir -p lists/partial archives/partial mesa
: >status
from="[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror"
printf '%s main\n' "deb $from trixie" "deb $from trixie-backports" "deb-src $from trixie-backports" >sources.list
private_apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::Cache=$work" \
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o Acquire::Languages=none \
        -o "APT::Sandbox::User=$(id -un)" "$@"
}
private_apt update
private_apt install -y --download-only --no-install-recommends -t trixie-backports mesa-vulkan-drivers mesa-drm-shim
private_apt source --download-only -t trixie-backports mesa
private_apt download libdrm-dev python3-mako python3-markupsafe
for package in archives/*.deb; do dpkg -x "$package" "$root"; done
for package in *.deb; do dpkg -x "$package" build; done

# Debian lacks Intel's shim. These few files build in seconds, where Mesa's own build takes minutes.
tar -xf mesa_*.orig.tar.xz -C mesa --strip-components=1 --wildcards \
    '*/include' '*/src/c11' '*/src/compiler/*.h' '*/src/drm-shim' '*/src/intel' '*/src/util'
cd mesa/src
export PYTHONPATH="$work/build/usr/lib/python3/dist-packages"
python3 intel/dev/gen_wa_helpers.py intel/dev/mesa_defs.json intel/dev/intel_wa.h intel/dev/intel_wa.c
python3 intel/dev/intel_device_info_gen_h.py intel/dev/intel_device_info_gen.h
echo '_Bool intel_device_info_from_json(const char *path, void *info) { return 0; }' >no_json.c
set -- no_json.c intel/tools/intel_noop_drm_shim.c drm-shim/*.c c11/impl/threads_posix.c
for name in intel_debug intel_device_info intel_wa i915/intel_device_info; do set -- "$@" "intel/dev/$name.c"; done
for name in anon_file futex hash_table log os_file os_misc ralloc set simple_mtx u_call_once u_debug u_printf \
    u_process vma; do set -- "$@" "util/$name.c"; done
for name in ENDIAN_H FUNC_ATTRIBUTE_PACKED FUNC_ATTRIBUTE_VISIBILITY LIBDRM LINUX_FUTEX_H MEMFD_CREATE PTHREAD \
    PROGRAM_INVOCATION_NAME SECURE_GETENV STRUCT_TIMESPEC SYSCONF; do set -- "$@" "-DHAVE_$name"; done
gcc -w -shared -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections -Wl,--gc-sections,-z,defs \
    -D_GNU_SOURCE -DNDEBUG -DUSE_GCC_ATOMIC_BUILTINS -I. -I../include -Iintel -Iintel/dev \
    -I"$work/build/usr/include" -I"$work/build/usr/include/libdrm" "$@" "$libraries/libdrm.so.2" \
    -o "$libraries/libintel_noop_drm_shim.so"
echo "Mesa's drivers are in $root"
