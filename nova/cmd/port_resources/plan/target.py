# SPDX-License-Identifier: Apache-2.0
"""Say what ``plan`` and ``drain`` are to empty or to relieve."""

from collections import abc

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import named_links
from nova.cmd.port_resources.plan import planner


class Target:
    """Some hosts, or some links, or with neither the over-booked links."""

    def __init__(
        self, cloud: cloud_module.Cloud, host_names: abc.Sequence[str],
        link_names: abc.Sequence[str],
    ) -> None:
        self._cloud = cloud
        self.hosts = cloud.hosts(host_names) if host_names else []
        self.links = [named_links.find(cloud, name) for name in link_names]
        self._host_names = host_names
        self._strained: set[str] = set()

    def plan(self, shunned: planner.Shunned) -> planner.MovePlan:
        """Look at the cloud as it is now."""
        cloud = self._cloud
        if self._host_names:
            return planner.drain(cloud, cloud.hosts(self._host_names), shunned)
        if self.links:
            return planner.drain_links(cloud, self.links, shunned)
        # Reading every host is slow, so that is done only first and last.
        for names in [self._strained, ()] if self._strained else [()]:
            plan = planner.clear_over_booked(
                cloud, cloud.hosts(names), shunned)
            if any(s.destination or s.server.task_state for s in plan.steps):
                break
        self._strained |= {s.server.host for s in plan.steps if s.destination}
        return plan
