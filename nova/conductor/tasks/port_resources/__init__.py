# SPDX-License-Identifier: Apache-2.0
"""Create and bind a new server's ports around its scheduling."""
