# SPDX-License-Identifier: Apache-2.0
"""Debian's packages with the series. This needs root and debootstrap."""
