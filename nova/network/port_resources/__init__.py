# SPDX-License-Identifier: Apache-2.0
"""Read, create and bind Neutron ports, and keep the info cache."""
