# SPDX-License-Identifier: Apache-2.0
"""Keep the guarantees of a trunk's subports within their parent's.

Subports send through their parent's interface, and only the parent's guarantee
is allocated.
"""

import collections
from collections import abc
import dataclasses

from oslo_log import log as logging

from neutron_port_resources import amounts
from neutron_port_resources import exceptions
from neutron_port_resources import model

LOG = logging.getLogger(__name__)

#: The request groups that some ports had before a change, by port id.
Earlier = abc.Mapping[str, tuple[model.Group, ...]]


@dataclasses.dataclass(frozen=True)
class Trunk:
    id: str
    parent: model.Port
    subports: tuple[model.Port, ...]

    def excess(self, earlier: Earlier) -> collections.Counter[str]:
        """What the subports request beyond their parent, by resource class."""
        def total(*ports: model.Port) -> collections.Counter[str]:
            return amounts.by_class(
                group for port in ports
                for group in earlier.get(port.id, port.groups))

        return total(*self.subports) - total(self.parent)


def refuse_growing_excess(
    trunks: abc.Iterable[Trunk], earlier: Earlier,
) -> None:
    """A trunk that is past its parent's guarantee may still come closer to it.
    """
    for trunk in trunks:
        if growth := trunk.excess({}) - trunk.excess(earlier):
            LOG.info(
                'Refusing a change that takes the subports of trunk %s past '
                'the guarantee of port %s: %s', trunk.id, trunk.parent.id,
                dict(growth))
            raise exceptions.SubportsExceedParent(
                [trunk.parent], classes=', '.join(sorted(growth)))
