# Builds and tests the wheels, and keeps them as artifacts. The rest of the settings are in pyproject.toml.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x86_64, os: ubuntu-24.04, backends: vulkan }
          - { name: linux-aarch64, os: ubuntu-24.04-arm, backends: vulkan }
          - { name: linux-x86_64-cuda, os: ubuntu-24.04, backends: "cuda;vulkan" }
          - { name: macos-arm64, os: macos-15, backends: metal }
          - { name: windows-x86_64, os: windows-2025, backends: vulkan }
    env:
      CMAKE_ARGS: -DTRANSCRIBE_GGML_BACKENDS=${{ matrix.backends }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install Vulkan's headers and shader compiler
        if: contains(matrix.backends, 'vulkan')
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: ${{ runner.temp }}/mamba
          environment-name: vulkan
          create-args: -c conda-forge shaderc libvulkan-headers libvulkan-loader spirv-headers
          init-shell: none
      - uses: ilammy/msvc-dev-cmd@v1 # clang uses Microsoft's headers and libraries
        if: runner.os == 'Windows'
      - name: Build and test
        run: pipx run "cibuildwheel>=4.4,<5"
        env:
          VULKAN_PREFIX: ${{ runner.temp }}/mamba/envs/vulkan
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
