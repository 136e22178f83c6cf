# SPDX-License-Identifier: Apache-2.0
"""Tests on three Galera nodes that all take writes."""
