# SPDX-License-Identifier: Apache-2.0
"""Tests of nova-manage and nova-status."""
