# SPDX-License-Identifier: Apache-2.0
"""Refuse a tag that keeps a port apart, where no NIC is known for the port."""

from nova import exception
from nova.port_resources import demand as port_demand
from nova.port_resources import vnic as port_vnic


def require_nic(port: port_demand.Port) -> None:
    if port_vnic.apart_names(port) and (
        not port_vnic.Vnic.from_port(port).is_sriov
    ):
        raise exception.PortCannotBeApart(port_id=port['id'])
