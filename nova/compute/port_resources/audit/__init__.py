# SPDX-License-Identifier: Apache-2.0
"""The audit, which compares and repairs ports, allocations and guests."""
