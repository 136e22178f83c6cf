# SPDX-License-Identifier: Apache-2.0
"""Find and repair differences between ports, allocations and guests."""
