# SPDX-License-Identifier: Apache-2.0
"""Tests of ports that are made before scheduling."""
