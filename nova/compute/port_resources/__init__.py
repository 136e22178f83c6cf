# SPDX-License-Identifier: Apache-2.0
"""The compute service's code to attach, detach, claim and audit ports."""
