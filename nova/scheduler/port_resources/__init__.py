# SPDX-License-Identifier: Apache-2.0
"""The code that steers the scheduler to providers that can carry a port."""
