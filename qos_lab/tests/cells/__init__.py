# SPDX-License-Identifier: Apache-2.0
"""Tests on two cells under a super conductor, with two Neutron servers."""
