# SPDX-License-Identifier: Apache-2.0
"""What nova-api runs for an attach, a boot or an unshelve."""
