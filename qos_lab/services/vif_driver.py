# SPDX-License-Identifier: Apache-2.0
"""Plug and unplug the host's side of a VIF, with libvirt's errors."""

from collections import abc
import typing as ty

from nova import exception
from nova.network import model

from qos_lab import faults
from qos_lab import folder
from qos_lab import guests
from qos_lab import plugs
from qos_lab import topology

Vif: ty.TypeAlias = abc.Mapping[str, ty.Any]

_NOT_BOUND = (None, model.VIF_TYPE_UNBOUND, model.VIF_TYPE_BINDING_FAILED)


def interface_for(vif: Vif) -> guests.Interface:
    if vif['type'] in _NOT_BOUND:
        raise exception.InternalError(f'the VIF type is {vif["type"]}')
    slot = (vif.get('profile') or {}).get('pci_slot')
    return guests.Interface(
        vif['id'], vif['address'], vif['vnic_type'], slot, topology.pf_of(slot)
    )


class VifDriver:
    def __init__(self, home: folder.Folder, host: str) -> None:
        self._home = home
        self._plugs = plugs.Store(home.plugs(host))

    def plug(self, server: str, vif: Vif) -> None:
        # At start-up, this error fails the server and any other the service.
        if vif['type'] in _NOT_BOUND:
            raise exception.VirtualInterfacePlugException(
                f'the VIF type is {vif["type"]}'
            )
        self._fail_if_asked()
        self._plugs.plug(server, interface_for(vif))

    def unplug(self, interface: guests.Interface) -> None:
        self._fail_if_asked()
        self._plugs.unplug(interface)

    def _fail_if_asked(self) -> None:
        if faults.read(self._home).plug_fails:
            raise exception.InternalError('the host cannot set up the device')
