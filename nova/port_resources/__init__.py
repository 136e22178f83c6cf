# SPDX-License-Identifier: Apache-2.0
"""Values and pure functions that every service uses. No I/O happens here."""
