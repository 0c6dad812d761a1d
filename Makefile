# make            builds build/bin/{baton,prefilld,decoded,baton-bench}
# make run        serves MODEL on 127.0.0.1:8000; ARGS are further flags for `baton serve`
# make test       unit tests (also under ASan and UBSan), simulation, emulated GPUs, fuzz, end to end
# make test-long  the same, then full matrices, soaks, a longer fuzz and a deeper analysis
# make test-rdma  the transports' suite and a split request over this host's RDMA device
# make test-clients  LangChain, LiteLLM, lm_eval, promtool and vLLM's benchmark against baton
# make test-deploy   the packages, the image's steps, Ray and the Helm chart, each for real
# make test-monitoring  the dashboard in Chromium, and deploy/monitoring in Prometheus
# make bench      races baton against PEERS, given as NAME=URL; ARGS are for `baton-bench race`
# make gpu-check  checks and times the CUDA back end on a GPU; gpu-check-folder only builds that
# make flag-docs  rewrites docs/flags.md from the option tables
# make install PREFIX=DIR, make uninstall PREFIX=DIR, make deb
# make lint, make format, make clean

MODEL  ?= HuggingFaceTB/SmolLM2-360M-Instruct
VENV   ?= build/venv
CFLAGS ?= -O2 -g

ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-print-directory --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:

BUILD_PACKAGES := gcc libc6-dev ca-certificates libcjson-dev libcurl4-openssl-dev libevent-dev \
                  libhwloc-dev libmsgpack-dev libpcre2-dev libsodium-dev libssl-dev \
                  libutf8proc-dev libxxhash-dev libyaml-dev libzmq3-dev
TEST_PACKAGES  := clang g++ iproute2 json-schema-test-suite libclang-rt-dev libcmocka-dev \
                  libsimde-dev python3-venv
LINT_PACKAGES  := clang-format clang-tidy shellcheck

# Without contraction the compiler fuses no multiply and add of its own accord, so the source
# alone decides every rounding.
LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -Icommon -pthread -ffp-contract=off \
            -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Werror
# Line numbers are all that a report needs, and tracking variables doubles the time to compile.
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
# So that the linker leaves out of each program the functions and tables that it does not use.
SECTIONS := -ffunction-sections -fdata-sections
LDLIBS   := -pthread -Wl,--as-needed -lcjson -lcrypto -lcurl -levent_core -levent_extra -lhwloc \
            -lmsgpackc -lpcre2-8 -lsodium -lutf8proc -lxxhash -lyaml -lzmq -lm

# What a plug-in may call in the program that loads it.
EXPORTS  := $(foreach s,status_* log_* mem_* compute_tensor_*,'-Wl,--export-dynamic-symbol=$s')

# A file named after an instruction set is compiled for it, and called only on a CPU that has it.
ISA_avx2   := -mavx2 -mfma -mf16c
ISA_avx512f32 := $(ISA_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
ISA_avx512 := $(ISA_avx512f32) -mavx512bf16
ISA_avx512_emulated := -Wno-psabi # Its wide vectors pass only between static functions.
isa         = $(ISA_$(basename $(notdir $1)))

FOLDERS  := bench common decode kvtransfer prefill router
C_FILES  := $(sort $(shell find $(FOLDERS) tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' \
                                -o -name '*.cc'))
SOURCES  := $(filter-out tests/% common/compute/cuda/% kvtransfer/ucx/% kvtransfer/fabric/% \
                        %/main.c,$(filter %.c,$(C_FILES)))
SUPPORT  := $(wildcard tests/support/*.c)
PROGRAMS := $(addprefix build/bin/,baton prefilld decoded baton-bench)
UNITS    := $(patsubst tests/unit/%.c,%,$(wildcard tests/unit/*.c))
FUZZERS  := $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))

.PHONY: all run clean packages test-packages lint-packages test test-long test-unit \
        test-fuzz e2e-programs test-e2e flag-docs lint tidy format

.DEFAULT_GOAL := all
include common/compute/cuda/build.mk $(wildcard kvtransfer/*/build.mk)

all: $(PROGRAMS) $(PLUGINS)
	@$(if $(LEFT_OUT),echo "Left out: $(subst ;.,.,$(LEFT_OUT).)")

run: all
	@exec build/bin/baton serve $(MODEL) $(ARGS)

clean:
	rm -rf build

packages:
	@.ci/packages $(BUILD_PACKAGES)
test-packages: packages
	@.ci/packages $(TEST_PACKAGES)
lint-packages: test-packages
	@.ci/packages $(LINT_PACKAGES)

# The CPU's kernels parse nothing and are slow to compile, so fuzz targets get them as released.
KERNELS := $(filter common/compute/cpu/simd/% %/avx512_emulated.c,$(SOURCES) $(SUPPORT))

# Three builds of one source tree: $1 is the folder, $2 the compiler, $3 what it must wait for, and
# $4 the files that it leaves out.
define flavour
build/$1/%.o: %.c Makefile | $3
	@mkdir -p $$(@D)
	@echo "  CC $$@"
	@$2 $$(LANGUAGE) $$(call isa,$$<) -MMD -MP -c $$< -o $$@

build/$1/libbaton.a: $$(patsubst %.c,build/$1/%.o,$$(filter-out $4,$$(SOURCES)))
	@mkdir -p $$(@D) && rm -f $$@ && $$(AR) qcs $$@ $$^

build/$1/libsupport.a: $$(patsubst %.c,build/$1/%.o,$$(filter-out $4,$$(SUPPORT)))
	@mkdir -p $$(@D) && rm -f $$@ && $$(AR) qcs $$@ $$^

build/$1/unit/%: build/$1/tests/unit/%.o build/$1/libsupport.a build/$1/libbaton.a
	@mkdir -p $$(@D)
	@$2 $$(LDFLAGS) $$^ -lcmocka $$(LDLIBS) -o $$@
endef
$(eval $(call flavour,release,$$(CC) $$(CFLAGS) $$(SECTIONS),packages))
$(eval $(call flavour,asan,$$(CC) $$(SANITIZE),test-packages))
$(eval $(call flavour,fuzz,clang $$(SANITIZE) $$(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link,test-packages,$$(KERNELS)))
$(patsubst %.c,build/release/%.o,$(filter tests/%.c,$(C_FILES))): | test-packages
# The assembler includes these, so the compiler does not list them.
$(foreach f,release asan fuzz,build/$f/router/http/openapi.o): $(wildcard router/http/*.json)
$(foreach f,release asan fuzz,build/$f/router/http/dashboard.o): $(wildcard router/http/dashboard/*)
-include $(shell find build -path $(VENV) -prune -o -name venv -prune -o -name '*.d' -print 2>/dev/null)

build/bin/baton:       build/release/router/main.o  build/release/libbaton.a
build/bin/prefilld:    build/release/prefill/main.o build/release/libbaton.a
build/bin/decoded:     build/release/decode/main.o  build/release/libbaton.a
build/bin/baton-bench: build/release/bench/main.o   build/release/libbaton.a
$(PROGRAMS):
	@mkdir -p $(@D)
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -Wl,--gc-sections $^ $(EXPORTS) $(LDLIBS) -o $@

build/fuzz/bin/%: build/fuzz/tests/fuzz/%.o build/fuzz/libsupport.a build/fuzz/libbaton.a \
                  build/release/libbaton.a
	@mkdir -p $(@D)
	@clang $(SANITIZE) -fsanitize=fuzzer $^ $(LDLIBS) -o $@

include bench/build.mk
include deploy/package/build.mk
include $(patsubst %,tests/%/build.mk,emulator gpu clients conformance deploy fabric \
                                      monitoring rdma schema sim)

$(VENV)/ready: tests/requirements.txt | test-packages
	@echo "Installing the tests' Python packages into $(VENV)"
	@python3 -m venv $(VENV) && $(VENV)/bin/pip install -q -r $< && touch $@

FUZZ_SECONDS ?= 3
PYTEST_ARGS  ?= -m 'not long'

# The end-to-end tests leave a core idle, which goals in BESIDE_E2E may use.
test:
	@$(MAKE) test-unit
	@$(MAKE) test-sim
	@$(MAKE) test-conformance
	@$(MAKE) test-emulated
	@$(MAKE) test-fuzz
	@$(MAKE) e2e-programs
	@$(MAKE) test-e2e $(BESIDE_E2E)

test-long: test
	@$(MAKE) test-sim SIM_SEEDS=100000 SIM_ASAN_SEEDS=5000 SIM_REPLAY=--check
	@$(MAKE) test-emulated EMULATED_CARDS='H100 A100 L4 T4 RTX5090' EMULATED_SEEDS='1 2 3'
	@$(MAKE) test-fuzz FUZZ_SECONDS=120
	@$(MAKE) test-e2e PYTEST_ARGS='-m long'
	@$(MAKE) test-monitoring
	@$(MAKE) tidy TIDY_NODES=225000

test-unit: $(UNITS:%=unit-%)
unit-%: build/release/unit/% build/asan/unit/%
	@for unit in $^; do $$unit >$$unit.log 2>&1 || { cat $$unit.log; exit 1; }; \
	    echo "$$unit: $$(tail -n 1 $$unit.log)"; done

test-fuzz: $(FUZZERS:%=fuzz-%)
fuzz-%: build/fuzz/bin/%
	@mkdir -p build/fuzz/corpus/$*
	@$< -seed=1 -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=build/fuzz/$*- \
	    build/fuzz/corpus/$* $(wildcard tests/fuzz/seeds/$*) 2>build/fuzz/$*.log \
	    || { tail -n 60 build/fuzz/$*.log; exit 1; }
	@echo "fuzz $*: $$(tail -n 1 build/fuzz/$*.log)"

e2e-programs: all emulated $(VENV)/ready
test-e2e: e2e-programs
	$(VENV)/bin/pytest tests $(PYTEST_ARGS)

flag-docs: $(PROGRAMS) $(VENV)/ready
	$(VENV)/bin/python tests/flag_reference.py

lint: tidy mypy $(VENV)/ready | lint-packages
	clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/ruff check deploy tests
	$(VENV)/bin/ruff format --check deploy tests
	shellcheck $$(grep -rlE '^#(!.*sh| shellcheck shell=.*)$$' .ci deploy tests)
	.ci/layers

# A file that has passed is not read again until it changes, or any header or setting does.
# The analyzer's own allowance for a function, 225000, takes eight times as long as this one.
TIDY_NODES  ?= 22500
TIDY_FLAGS   = $(LANGUAGE) $(call isa,$*)
TIDY_INPUTS := $(filter %.h %.cuh,$(C_FILES)) .clang-tidy Makefile tests/emulator/build.mk
tidy: $(addprefix tidy/,$(filter %.c %.cu,$(C_FILES)))
tidy/%: build/tidy/$(TIDY_NODES)/%.passed ;
build/tidy/$(TIDY_NODES)/%.passed: % $(TIDY_INPUTS) | lint-packages
	@out=$$(clang-tidy --quiet $* -- $(TIDY_FLAGS) -Wno-error -Wreserved-identifier \
	    -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) 2>&1) || { echo "$$out"; exit 1; }
	@mkdir -p $(@D) && touch $@

format: $(VENV)/ready | lint-packages
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check -q --select I --fix deploy tests
	$(VENV)/bin/ruff format -q deploy tests
