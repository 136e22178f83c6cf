# SPDX-License-Identifier: Apache-2.0
# Needs only Python 3.11 or newer, git and make. See docs/series.md.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := tools/uv $(PYTHON)
UPGRADE := --upgrade
BASE = $(shell sed -n 's/^base-version = "\(.*\)"/\1/p' pyproject.toml)

NO_SERVERS = $(if $(findstring --database-url,$(value ARGS)),--no-servers)

PLUGIN := $(wildcard neutron-plugin/pyproject.toml neutron-plugin/setup.cfg)
REQUIREMENTS := requirements.txt lab-requirements.txt test-requirements.txt
INPUTS := pyproject.toml setup.cfg constraints.txt $(REQUIREMENTS) $(PLUGIN) \
	tools/nova_series/backend.py tools/nova_series/metadata.py

# An environment holds absolute paths, so a moved checkout needs a new one.
CREATED := $(VENV)/.created-$(firstword $(shell pwd -P | cksum))
INSTALLED := $(VENV)/.installed

.PHONY: help env demo demo-real test test-slow lint manifest tox wheel \
	constraints clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

env: $(INSTALLED) ## Make .venv, or bring it up to date
	@$(BIN)/python tools/series stage

demo: env ## Start a local cloud and attach guaranteed ports
	PATH="$(CURDIR)/$(BIN):$$PATH" qos-lab demo $(value ARGS)

demo-real: env ## The same on libvirt, QEMU and OVN; needs root and Debian 12
	$(BIN)/qos-lab install-real $(NO_SERVERS)
	PATH="$(CURDIR)/$(BIN):$$PATH" qos-lab demo --real $(value ARGS)

test: env ## Run our quick tests, or those that ARGS chooses
	$(BIN)/python tools/run-tests $(or $(value ARGS),--part quick)

test-slow: env ## Run the rest of our tests, some on a real lab
	$(BIN)/python tools/run-tests --part slow $(value ARGS)

lint: env ## Check our code with ruff, mypy and import-linter
	$(BIN)/python tools/lint

manifest: env ## Record the upstream functions that the series relies on
	$(BIN)/python tools/series manifest --record

tox: ## Run tox without installing it, as in: make tox ARGS='-e upstream'
	$(UV) tool run --quiet --python $(PYTHON) --constraints constraints.txt \
		--with tox-uv tox $(value ARGS)

wheel: ## Build the wheel into dist/
	$(UV) build --python $(PYTHON) --wheel

constraints: ## Pin the newest versions; UPGRADE= keeps the pins that fit
	echo 'nova[osprofiler,vmware,zvm]===$(BASE)' | $(UV) pip compile --quiet \
		--python $(PYTHON) --python-version 3.11 $(UPGRADE) \
		--no-annotate --no-emit-package nova \
		--custom-compile-command 'make constraints' \
		--output-file constraints.txt - $(REQUIREMENTS) tools/requirements.txt

clean: ## Remove the environments and the staged tree
	rm -rf $(VENV) .venv-uv .tox dist \
		$(addprefix build/,base downloads layers results stage upstream)

$(CREATED):
	$(UV) venv --quiet --clear --python $(PYTHON) $(VENV)
	@touch $@

$(INSTALLED): $(CREATED) $(INPUTS)
	$(UV) pip install --quiet --python $(BIN)/python \
		--constraint constraints.txt --reinstall-package nova \
		--editable '.[lab,test]' $(if $(PLUGIN),--editable neutron-plugin)
	@touch $@
