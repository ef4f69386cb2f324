# Builds aqlite's C libraries and its command:  make
# Installs them, the headers and the shells' completions:  make install PREFIX=DIR
#
# ffi/Makefile builds the libraries alone, and has the settings for other features and targets.

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

# absolute PATH: the path as a make in another folder needs it. Not every shell expands the tilde.
absolute = $(if $(filter /% ~/%,$(firstword $1)),$(1:~/%=$(HOME)/%),$(CURDIR)/$1)
override PREFIX := $(call absolute,$(PREFIX))
override CARGO_TARGET_DIR := $(call absolute,$(CARGO_TARGET_DIR))
override DESTDIR := $(if $(DESTDIR),$(call absolute,$(DESTDIR)))
LIBRARIES = $(MAKE) -C ffi PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)"
COMMAND = "$(CARGO_TARGET_DIR)/release/aqlite"
SHARE = $(DESTDIR)$(PREFIX)/share

.PHONY: all command install

all: command
	+$(LIBRARIES) all emulator

# The installed command finds the libraries beside itself, so none is built into it.
command:
	$(CARGO) build --release --locked -p aqlite-cli --no-default-features --target-dir "$(CARGO_TARGET_DIR)"

install: command
	+$(LIBRARIES) install
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(COMMAND)
	install -d "$(SHARE)/bash-completion/completions" "$(SHARE)/zsh/site-functions" "$(SHARE)/fish/vendor_completions.d"
	$(COMMAND) completions bash > "$(SHARE)/bash-completion/completions/aqlite"
	$(COMMAND) completions zsh > "$(SHARE)/zsh/site-functions/_aqlite"
	$(COMMAND) completions fish > "$(SHARE)/fish/vendor_completions.d/aqlite.fish"
