# SPDX-License-Identifier: Apache-2.0
"""Provide the base class for our extensions of upstream's network API.

``tools/upstream-functions.txt`` lists each method that a subclass overrides.
"""

from typing_extensions import override

from nova.network import neutron


class NetworkAPI(neutron.API):
    """Upstream's network API, made for a single operation.

    A subclass may keep the state of that operation, which the API that the
    whole service shares cannot.
    """

    def __init__(self, shared: neutron.API) -> None:
        super().__init__()
        # The service's own, which the PCI tracker's devices were matched with.
        self.pci_whitelist = shared.pci_whitelist
        self.extensions = dict(shared.extensions)
        self._shared = shared

    @override
    def _refresh_neutron_extensions_cache(
        self, client: neutron.ClientWrapper,
    ) -> None:
        """Use the service's cache, so that no operation has to fill one."""
        self._shared._refresh_neutron_extensions_cache(client)
        # A copy, because the shared API empties its own when it refreshes.
        self.extensions = dict(self._shared.extensions)
