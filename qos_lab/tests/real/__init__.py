# SPDX-License-Identifier: Apache-2.0
"""Tests on libvirt, QEMU and OVN. They need root."""
