# Builds and installs aqlite's C libraries:  make install PREFIX=DIR
#
#   FEATURES="linux ..."   Cargo features in place of the default ones; without `linux`, for no OS
#   TARGET=TRIPLE          a Rust target; set CC, LD, AR and OBJCOPY to match
#   LAYOUT=                drops the script that gathers start-up code, which suits only GNU ld
#   EMULATOR=              leaves out the second shared library, which has the emulator
#   BUILD=DIR              where the libraries are built

PREFIX ?= /usr/local
# Not every shell expands the tilde in PREFIX=~/DIR.
override PREFIX := $(if $(filter ~/%,$(PREFIX)),$(PREFIX:~/%=$(HOME)/%),$(PREFIX))
CARGO ?= cargo
OBJCOPY ?= objcopy
LAYOUT ?= -Wl,-T,packaging/start.ld
# The repository's root, or this folder if it came as a package.
ROOT := $(if $(wildcard Cargo.toml.orig),.,..)
CARGO_TARGET_DIR ?= $(abspath $(ROOT)/target)
BUILD ?= $(CARGO_TARGET_DIR)/c$(TARGET:%=-%)
export CARGO_TARGET_DIR

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(ROOT)/Cargo.toml | head -n 1)
SONAME := libhsa-runtime64.so.1
CHOSEN := $(if $(filter undefined,$(origin FEATURES)),,--no-default-features --features "$(FEATURES)")
CARGO_BUILD := $(CARGO) build -p aqlite-ffi --config packaging/profile.toml --profile c-library \
    $(TARGET:%=--target %) $(CHOSEN) $(CARGO_FLAGS)
CARGO_OUTPUT := $(CARGO_TARGET_DIR)/$(TARGET)/c-library/libaqlite.a
COMMA := ,
# Those features, with all that they imply.
HAS = $(subst $(COMMA), ,$(shell $(CARGO) tree -q -p aqlite-ffi --depth 0 --format {f} $(CHOSEN)))
# With no OS there is no shared library.
HAS_LINUX := $(if $(filter undefined,$(origin FEATURES)),linux,$(filter linux,$(HAS)))
EMULATOR ?= $(if $(CHOSEN),,1)
DEST = $(DESTDIR)$(PREFIX)

# Both libraries come through CARGO_OUTPUT.
.NOTPARALLEL:
.DELETE_ON_ERROR:
.PHONY: all static shared emulator install headers FORCE

all: static $(if $(HAS_LINUX),shared)
static: $(BUILD)/libaqlite.a
shared: $(BUILD)/$(SONAME)

# The interpreter needs the optimiser's vector code, which the other libraries give up for size.
emulator:
	$(MAKE) shared BUILD=$(BUILD)/emulator CARGO_TARGET_DIR=$(CARGO_TARGET_DIR)/emulator \
	    CARGO_FLAGS='--features emulator --config profile.c-library.opt-level=3'

# Only the shared library loads tools: a reference to dlopen makes a static link with glibc warn.
$(BUILD)/rust-shared.a: CARGO_BUILD += --features tool-loader
$(BUILD)/rust-static.a $(BUILD)/rust-shared.a: FORCE
	@mkdir -p $(BUILD)
	$(CARGO_BUILD)
	@cmp -s $(CARGO_OUTPUT) $@ || cp $(CARGO_OUTPUT) $@

# A call of a few instructions takes a sixth longer if it straddles two cache lines.
SHORT_CALLS := signal_load signal_store signal_add signal_subtract queue_load_read_index queue_add_write_index
ALIGN := $(SHORT_CALLS:%=--set-section-alignment '.text.hsa_%_*=64')
# So does the loop of a wait for any of many signals, if it straddles three.
ALIGN += --set-section-alignment '.text.*first_satisfied*=64'

# One object in which only the API is global, so that it links beside other Rust libraries.
$(BUILD)/%.o: $(BUILD)/rust-%.a Makefile
	$(LD) -r --undefined hsa_signal_create -o $@ $<
	$(OBJCOPY) --strip-debug --remove-section .llvmbc --remove-section .llvmcmd \
	    --remove-section .group $(ALIGN) --wildcard -G 'hsa_*' -G 'aqlite_*' $@

$(BUILD)/libaqlite.a: $(BUILD)/static.o
	rm -f $@
	$(AR) rcsD $@ $<

$(BUILD)/$(SONAME): $(BUILD)/shared.o packaging/exports.map packaging/start.ld
	$(CC) -shared -o $@ $< -Wl,-soname,$(SONAME),--version-script,packaging/exports.map \
	    -Wl,--gc-sections,--as-needed,-Bsymbolic,-O1,-z,defs,-z,noexecstack,-z,relro \
	    -Wl,-z,noseparate-code,-z,pack-relative-relocs $(LAYOUT) $(LDFLAGS)
	ln -sf $(SONAME) $(BUILD)/$(basename $(SONAME))

install: all $(if $(EMULATOR),emulator)
	install -d "$(DEST)/lib/aqlite" "$(DEST)/lib/pkgconfig" "$(DEST)/lib/cmake/aqlite" "$(DEST)/include/aqlite"
	install -m 644 $(BUILD)/libaqlite.a "$(DEST)/lib"
ifneq ($(HAS_LINUX),)
	install -m 755 $(BUILD)/$(SONAME) "$(DEST)/lib/aqlite"
	ln -sf $(SONAME) "$(DEST)/lib/aqlite/$(basename $(SONAME))"
endif
ifneq ($(EMULATOR),)
	install -D -m 755 -t "$(DEST)/lib/aqlite/emulator" $(BUILD)/emulator/$(SONAME)
	ln -sf $(SONAME) "$(DEST)/lib/aqlite/emulator/$(basename $(SONAME))"
endif
	install -m 644 $(filter-out %/library.h,$(wildcard include/aqlite/*.h)) "$(DEST)/include/aqlite"
	awk -v has='$(filter-out default,$(HAS))' -f packaging/features.awk include/aqlite/library.h > $(BUILD)/library.h
	install -m 644 $(BUILD)/library.h "$(DEST)/include/aqlite"
	install -m 644 packaging/aqlite-config.cmake "$(DEST)/lib/cmake/aqlite"
	sed 's/@VERSION@/$(VERSION)/' packaging/aqlite-config-version.cmake \
	    > "$(DEST)/lib/cmake/aqlite/aqlite-config-version.cmake"
	sed 's/@VERSION@/$(VERSION)/' packaging/aqlite.pc > "$(DEST)/lib/pkgconfig/aqlite.pc"

# Regenerates include/aqlite and docs/symbols.md from the source.
headers:
	$(CARGO) run -q -p aqlite-ffi-codegen --bin headers
