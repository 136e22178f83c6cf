# SPDX-License-Identifier: Apache-2.0
"""Tests of servers that move."""
