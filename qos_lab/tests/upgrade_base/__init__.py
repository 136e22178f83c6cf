# SPDX-License-Identifier: Apache-2.0
"""The upgrade from the series on one release of Nova to it on the next."""
