# SPDX-License-Identifier: Apache-2.0
"""The code that reads, creates and binds ports, and keeps the info cache."""
