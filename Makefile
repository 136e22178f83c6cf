# SPDX-License-Identifier: Apache-2.0
# Needs only Python 3.11 or newer, git and make. See docs/series.md.

PYTHON ?= python3
UV := tools/uv $(PYTHON)
UPGRADE := --upgrade

DEFAULT_BASE := $(shell sed -n 's/^base-version = "\(.*\)"/\1/p' pyproject.toml)
BASES := $(DEFAULT_BASE) $(patsubst bases/%/base.toml,%,$(wildcard bases/*/base.toml))
BASE := $(DEFAULT_BASE)
ifneq ($(words $(BASE)) $(filter $(BASES),$(BASE)),1 $(BASE))
$(error $(BASE) is not a known base. The known bases are $(strip $(BASES)))
endif
# Each other base has an environment and pins of its own.
OTHER := $(filter-out $(DEFAULT_BASE),$(BASE))
VENV := .venv$(OTHER:%=-%)
BIN := $(VENV)/bin
CONSTRAINTS := $(OTHER:%=bases/%/)constraints.txt

NO_SERVERS = $(if $(findstring --database-url,$(value ARGS)),--no-servers)

PLUGIN := $(wildcard neutron-plugin/pyproject.toml neutron-plugin/setup.cfg)
REQUIREMENTS := requirements.txt lab-requirements.txt test-requirements.txt
INPUTS := pyproject.toml setup.cfg $(CONSTRAINTS) $(REQUIREMENTS) $(PLUGIN) \
	tools/nova_series/backend.py tools/nova_series/metadata.py

# An environment holds absolute paths, so a moved checkout needs a new one.
CREATED := $(VENV)/.created-$(firstword $(shell pwd -P | cksum))
INSTALLED := $(VENV)/.installed

.PHONY: help env demo demo-real test test-slow bench lint manifest \
	check-bases tox wheel constraints clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

env: $(INSTALLED) ## Make .venv, or bring it up to date
	@$(BIN)/python tools/series stage --base $(BASE)

demo: env ## Start a local cloud and attach guaranteed ports
	PATH="$(CURDIR)/$(BIN):$$PATH" qos-lab demo $(value ARGS)

demo-real: env ## The same on libvirt, QEMU and OVN; needs root and Debian 12
	$(BIN)/qos-lab install-real $(NO_SERVERS)
	PATH="$(CURDIR)/$(BIN):$$PATH" qos-lab demo --real $(value ARGS)

test: env ## Run our quick tests, or those that ARGS chooses
	$(BIN)/python tools/run-tests $(or $(value ARGS),--part quick)

test-slow: env ## Run the rest of our tests, some on a real lab
	$(BIN)/python tools/run-tests --part slow $(value ARGS)

bench: env ## Run an in-process benchmark, as in: make bench ARGS='cloud 50'
	OS_NOVA_DISABLE_EVENTLET_PATCHING=True $(BIN)/python -m \
		nova.tests.functional.port_resources.benchmarks $(value ARGS)

lint: env ## Check our code with ruff, mypy and import-linter
	$(BIN)/python tools/lint

manifest: env ## Record the upstream functions that the series relies on
	$(BIN)/python tools/series manifest --record

check-bases: env ## Check that each base's patches apply and its manifest holds
	$(BIN)/python tools/series check

tox: ## Run tox without installing it, as in: make tox ARGS='-e upstream'
	$(UV) tool run --quiet --python $(PYTHON) --constraints constraints.txt \
		--with tox-uv tox $(value ARGS)

wheel: ## Build the wheel into dist/
	$(UV) build --python $(PYTHON) --wheel -C base=$(BASE)

constraints: ## Pin the newest versions; UPGRADE= keeps the pins that fit
	$(PYTHON) tools/series pin --base $(BASE) $(UPGRADE)

clean: ## Remove the environments and the staged tree
	rm -rf .venv .venv-* .tox dist $(addprefix build/,$(BASES) base \
		deb downloads layers results stage trial upstream)

$(CREATED):
	$(UV) venv --quiet --clear --python $(PYTHON) $(VENV)
	@touch $@

$(INSTALLED): $(CREATED) $(INPUTS)
	$(UV) pip install --quiet --python $(BIN)/python \
		--constraint $(CONSTRAINTS) --reinstall-package nova -C base=$(BASE) \
		--editable '.[lab,test]' $(if $(PLUGIN),--editable neutron-plugin)
	@touch $@
