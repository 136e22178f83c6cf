# SPDX-License-Identifier: Apache-2.0
"""The compute service's side of ports with a guarantee."""
