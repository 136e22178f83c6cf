# SPDX-License-Identifier: Apache-2.0
"""Tests of a shared disk pool."""
