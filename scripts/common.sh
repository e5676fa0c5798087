# What the scripts share: where things are, and installing what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${QAT_BUILD_DIR:-$root/build}
venv=${QAT_VENV:-$build/venv}

build_packages=(
  cmake ninja-build clang-22 lld-22 liblld-22-dev llvm-22-dev llvm-22-tools libmlir-22-dev
  mlir-22-tools libeigen3-dev libprotobuf-dev protobuf-compiler libzstd-dev zlib1g-dev
  libcrcutil-dev libsnappy-dev libflatbuffers-dev flatbuffers-compiler
)
test_packages=(
  chromium g++ libgmock-dev libgtest-dev musl-tools python3 python3-venv qemu-user
  libc6-dev-arm64-cross libgcc-12-dev-arm64-cross libc6-dev-riscv64-cross
  libgcc-12-dev-riscv64-cross gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
  libclang-rt-22-dev-wasm32 nodejs wasi-libc
)
lint_packages=(clang-format-22 clang-tidy-22)

# The folder of LLVM's own tools, beside the MLIR that the build uses.
llvm_tools() {
  sed -n 's/^config.llvm_tools_dir = "\(.*\)"$/\1/p' "$build/test/lit.site.cfg.py"
}

has_llvm_packages() {
  [[ -z ${MLIR_DIR:-} ]] && grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs the missing ones of the given Debian packages. Elsewhere that is left to the user.
install_packages() {
  has_llvm_packages || return 0
  local missing=() package
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  as_root "${apt[@]}" update || echo "warning: some package lists could not be updated" >&2
  as_root "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Makes the virtual environment of the Python tests, unless it is current.
install_python_packages() {
  local wanted=$root/test/requirements.txt
  if [[ -n ${QAT_VENV:-} ]] || cmp -s "$wanted" "$venv/requirements.txt"; then return; fi
  echo "Installing the Python packages of the tests into $venv"
  python3 -m venv "$venv" &&
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile -r "$wanted" &&
    # It would bring a second TensorFlow, the one for GPUs.
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps tf-keras==2.19.0 &&
    cp "$wanted" "$venv/requirements.txt"
}
