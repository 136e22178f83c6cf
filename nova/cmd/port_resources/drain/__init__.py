# SPDX-License-Identifier: Apache-2.0
"""``drain``: carry out a plan, through the public API."""
