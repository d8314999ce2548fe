# Checks too slow for every commit. CONTRIBUTING.md says what each one shows, and what it needs.

CHECKS := long sanitizers clang lower-bounds wheel pythons musl old-cpus aarch64 avx512
.PHONY: wheel $(CHECKS:%=check-%)

KERNEL_TESTS ?= @tests/kernel_tests.txt
VARIANT_TESTS ?= $(KERNEL_TESTS) $(wildcard tests/linear/test_linear_*.py)
EMULATED_TESTS ?= $(patsubst %,tests/%.py,kernels/test_instruction_sets losses/test_special_values losses/test_identities losses/test_kinks test_information test_row_functions)
EXTRAS_TESTS ?= tests/cli tests/evaluation/test_on_dask.py tests/integrations tests/test_tables.py
PYTHONS ?= python3.12 python3.13 python3.14t

check-long: $(VENV)/has-kernel-test $(VENV)/built
	$(BIN)/python -m pytest tests/losses/test_properties.py --hypothesis-profile=long $(ARGS)

# PyTorch's lower bound is the version that `make test` runs on.
check-lower-bounds: $(VENV)/built
	$(PYTHON) -m venv --clear --without-pip build/$@
	$(BIN)/python tools/checks/lower_bounds.py >build/$@/oldest.txt
	$(BIN)/pip --python build/$@ install --quiet --group test --constraint build/$@/oldest.txt
	PYTHONPATH=$(CURDIR)/src build/$@/bin/python -m pytest $(EXTRAS_TESTS) $(ARGS)

# ---- Other builds. Each goes into a folder of its own, and leaves the checkout's alone. ----

VARIANT = $(CURDIR)/build/$@/lib
BUILD_VARIANT = $(BIN)/python setup.py --quiet build --build-base build/$@ --build-lib $(VARIANT)
TEST_VARIANT = PYTHONPATH=$(VARIANT) $(BIN)/python -m pytest $(VARIANT_TESTS) $(ARGS)
VARIANT_TOOLS := $(VENV)/has-build $(VENV)/has-test
CLANG := CC=clang CXX=clang++
# Cython calls a subclass's methods through its base's function type.
SANITIZE := -fsanitize=address,undefined -fno-sanitize=function -shared-libasan -fno-wrapv \
    -fsanitize-ignorelist=tools/checks/unsanitized.txt -Qunused-arguments

# Forcing all of the formulas inline would make this build take many minutes, so Clang chooses, and
# generously; vec.hpp spells the attribute another way, and keeps it.
# Python never frees some of its memory, so leaks are left to the tests. AddressSanitizer holds on to
# freed memory, which defeats those that count or limit the address space.
check-sanitizers: $(VARIANT_TOOLS)
	$(CLANG) CXXFLAGS="$(SANITIZE) -Dalways_inline= -mllvm -inline-threshold=1500" $(BUILD_VARIANT)
	LD_PRELOAD=$$(clang -print-file-name=libclang_rt.asan-$$(uname -m).so) \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1 \
	    $(TEST_VARIANT) --capture=sys -k "not (kept or stacks and fit and team)"

# As on macOS and Windows. The sanitizers' build is Clang's with OpenMP.
check-clang: $(VARIANT_TOOLS)
	$(CLANG) FUSEDLOSS_OPENMP=0 $(BUILD_VARIANT)
	$(TEST_VARIANT)

# ARM_PREFIX holds a Python for aarch64, of the same version as the environment's.
check-aarch64: $(VARIANT_TOOLS)
	$(BIN)/pip install --quiet --upgrade --target $(VARIANT) --group kernel-test numpy \
	    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all:
	CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ _PYTHON_HOST_PLATFORM=linux-aarch64 \
	    CPPFLAGS=-I$$(echo $(ARM_PREFIX)/include/python3.??) SETUPTOOLS_EXT_SUFFIX=.so $(BUILD_VARIANT)
	PYTHONPATH=$(VARIANT) qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 \
	    $(ARM_PREFIX)/bin/python3 -m pytest $(EMULATED_TESTS) $(ARGS)

# MUSL_PREFIX holds a Python for musl, of that version too. Zig brings Clang and a C++ runtime.
# Later wheels of NumPy need musl 1.2.4, and Debian 12 has 1.2.3.
ZIG = $(abspath $(BIN))/python -m ziglang c++ -target x86_64-linux-musl
check-musl: $(VARIANT_TOOLS) $(VENV)/has-musl
	$(BIN)/pip install --quiet --upgrade --target $(VARIANT) --group kernel-test "numpy<2" \
	    --platform musllinux_1_1_x86_64 --platform musllinux_1_2_x86_64 --only-binary :all:
	CC="$(ZIG)" CXX="$(ZIG)" LDCXXSHARED="$(ZIG) -shared" FUSEDLOSS_OPENMP=0 \
	    CPPFLAGS=-I$$(echo $(MUSL_PREFIX)/include/python3.??) SETUPTOOLS_EXT_SUFFIX=.so $(BUILD_VARIANT)
	PYTHONPATH=$(VARIANT) $(MUSL_PREFIX)/bin/python3 -m pytest $(KERNEL_TESTS) $(ARGS)

# ---- The wheel ----

WHEEL_VENV := build/wheel-venv

wheel: $(WHEEL_VENV)

# `build` makes the sdist, and the wheel from the sdist.
$(WHEEL_VENV): setup.py MANIFEST.in $(KERNELS) $(shell find src -name '*.py') $(VENV)/has-wheel
	rm -rf dist wheelhouse $@
	$(BIN)/python -m build
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair dist/*.whl
	$(PYTHON) -m venv --without-pip $@
	$(BIN)/pip --python $@ install --quiet --group kernel-test wheelhouse/*.whl

check-wheel: wheel
	PIP=$(abspath $(BIN))/pip PYTHON=$(PYTHON) tools/checks/wheel.sh $(KERNEL_TESTS) $(ARGS)

check-pythons: $(VENV)/has-wheel
	rm -rf build/sdist
	$(BIN)/python -m build --sdist --outdir build/sdist
	for python in $(PYTHONS); do \
	    $$python -m venv --clear --without-pip build/$@ && \
	    $(BIN)/pip --python build/$@ install --quiet --group kernel-test build/sdist/*.tar.gz && \
	    build/$@/bin/python -m pytest $(KERNEL_TESTS) $(ARGS) || exit 1; \
	done

# Haswell has AVX2 but no AVX-512, Sandy Bridge AVX but no AVX2, and Nehalem no AVX.
check-old-cpus: wheel
	unset OPENBLAS_CORETYPE; for pair in Haswell:avx2 SandyBridge:baseline Nehalem:baseline; do \
	    python="qemu-x86_64 -cpu $${pair%:*},check=off $(WHEEL_VENV)/bin/python" && \
	    $$python -c "import fusedloss; fusedloss.show_config()" | grep "set: $${pair#*:}" && \
	    $$python -m pytest $(EMULATED_TESTS) $(ARGS) || exit 1; \
	done

# LINUX is the image of a kernel for x86-64. Bochs is slow, so this runs one file.
check-avx512: wheel
	tools/checks/on_avx512.sh $(LINUX) $(WHEEL_VENV) -m pytest -q tests/kernels/test_instruction_sets.py \
	    -k avx512 $(ARGS)
