# SPDX-License-Identifier: Apache-2.0
"""The Placement client that reads and writes the allocations of ports."""
