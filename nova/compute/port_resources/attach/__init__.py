# SPDX-License-Identifier: Apache-2.0
"""The code that attaches a port, from the API's checks to the guest."""
