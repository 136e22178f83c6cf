# SPDX-License-Identifier: Apache-2.0
"""Hold a guarantee against the limits that the API has read from Keystone."""

import collections
from collections import abc
import dataclasses

from nova import exception
from nova.i18n import _
from nova.scheduler.client.port_resources import api as placement_api

UNLIMITED = -1

# An amount of each resource class.
ByClass = abc.Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class ProjectLimits:
    project_id: str
    # Empty if the limits could not be read.
    by_class: ByClass

    def require_room(
        self, placement: placement_api.Placement, wanted: ByClass,
        is_booked: bool = False, times: int = 1,
    ) -> int | None:
        """Refuse amounts that take the project over a limit.

        :param is_booked: whether the project's usage includes them already.
        :param times: how many times they have to fit.
        :returns: how many times they fit, or None if no limit applies.
        :raises: PortLimitExceeded, which the API answers with 403.
        """
        if wanted and not self.by_class:
            raise exception.PortServiceUnavailable(service='Keystone')
        limits = {
            name: self.by_class[name] for name in sorted(wanted)
            if wanted[name] and self.by_class.get(name, UNLIMITED) >= 0}
        if not limits:
            return None
        usage = collections.Counter(placement.get(
            '/usages', 'usages', query={'project_id': self.project_id},
        )['usages'])
        if is_booked:
            usage.subtract(wanted)
        if exceeded := [
            _('class:%(name)s has a limit of %(limit)d and a usage of '
              '%(usage)d, and the request adds %(wanted)d') % {
                  'name': name, 'limit': most, 'usage': usage[name],
                  'wanted': times * wanted[name]}
            for name, most in limits.items()
            if usage[name] + times * wanted[name] > most
        ]:
            raise exception.PortLimitExceeded(
                _('Project %(project)s would be over its limit: %(details)s.')
                % {'project': self.project_id, 'details': '; '.join(exceeded)})
        return min(
            (most - usage[name]) // wanted[name]
            for name, most in limits.items())
