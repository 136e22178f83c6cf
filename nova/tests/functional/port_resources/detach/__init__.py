# SPDX-License-Identifier: Apache-2.0
"""Tests of detaching or deleting a port."""
