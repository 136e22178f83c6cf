# SPDX-License-Identifier: Apache-2.0
"""The real lab: libvirt, QEMU and OVN, with each host in its namespaces."""
