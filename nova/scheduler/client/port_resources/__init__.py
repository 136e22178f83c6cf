# SPDX-License-Identifier: Apache-2.0
"""Read and write the Placement allocations of ports."""
