# SPDX-License-Identifier: Apache-2.0
"""Functional tests of guaranteed ports, through the REST API."""

# This applies eventlet's patches, which has to precede our other imports. In
# Nova 32, the package above does not.
import nova.test  # noqa: F401
