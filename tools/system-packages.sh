#!/bin/sh
# Installs what the tests need beyond Python packages, or says how to. With `heavy`, that includes a browser and
# an RTL simulator. With `cosim`, it installs the simulator alone.
set -eu

found() {
    for file in "$@"; do
        [ -e "$file" ] && return 0
    done
    return 1
}

missing=""
command -v spirv-val >/dev/null || missing="$missing spirv-tools"
command -v glslangValidator >/dev/null || missing="$missing glslang-tools"
command -v mpirun >/dev/null || missing="$missing openmpi-bin"
[ "${1:-}" != heavy ] || command -v chromium >/dev/null || missing="$missing chromium"
found /usr/share/vulkan/icd.d/lvp_icd*.json /usr/local/share/vulkan/icd.d/lvp_icd*.json ||
    missing="$missing mesa-vulkan-drivers libvulkan1"
found /usr/share/vulkan/explicit_layer.d/*khronos_validation.json \
    /usr/local/share/vulkan/explicit_layer.d/*khronos_validation.json ||
    missing="$missing vulkan-validationlayers"
[ "${1:-}" != cosim ] || missing=""
if [ -n "${1:-}" ]; then
    command -v "${VERILATOR_PATH:-verilator}" >/dev/null || missing="$missing verilator g++"
fi
[ -n "$missing" ] || exit 0

install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq$missing"
if ! command -v apt-get >/dev/null; then
    echo "Some tests will be skipped. To run them, install your system's equivalents of:$missing"
elif [ "$(id -u)" = 0 ]; then
    exec sh -c "$install"
elif sudo -n true 2>/dev/null; then
    exec sudo sh -c "$install"
else
    echo "Some tests will be skipped. To run them: sudo apt-get install$missing"
fi
[ -z "${CI:-}" ]
