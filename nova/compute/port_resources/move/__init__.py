# SPDX-License-Identifier: Apache-2.0
"""Keep ports and allocations right while a server changes its host."""
