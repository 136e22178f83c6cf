# SPDX-License-Identifier: Apache-2.0
"""The conductor's tasks that create and bind a new server's ports."""
