# SPDX-License-Identifier: Apache-2.0
"""Work out where servers could move to. Nothing here writes anything."""
