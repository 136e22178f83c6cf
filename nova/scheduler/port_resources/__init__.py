# SPDX-License-Identifier: Apache-2.0
"""Steer the scheduler to providers that can carry a port."""
