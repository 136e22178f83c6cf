# SPDX-License-Identifier: Apache-2.0
"""Attach a port to a server, from the API's gate to the guest."""
