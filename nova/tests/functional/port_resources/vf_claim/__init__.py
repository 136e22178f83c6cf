# SPDX-License-Identifier: Apache-2.0
"""Tests of VFs at boot and in moves."""
