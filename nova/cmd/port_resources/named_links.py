# SPDX-License-Identifier: Apache-2.0
"""Find a link by the name that an operator gives, and disable or enable it."""

from collections import abc
import dataclasses
import typing as ty

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources import records
from nova.i18n import _
from nova import objects
from nova.pci import port_claims
from nova.port_resources import demand as port_demand
from nova.port_resources import ids
from nova.port_resources import links as port_links
from nova.scheduler.client.port_resources import disabled_links
from nova.scheduler.client.port_resources import providers as link_providers

Row = dict[str, ty.Any]


@dataclasses.dataclass(frozen=True)
class NamedLink:
    host: cloud_module.Host
    node: 'objects.ComputeNode'
    # The bridge or the PF. A switch's provider has only its agent's name.
    device: str
    # A PF whose bandwidth Neutron does not report has none.
    providers: abc.Sequence[port_links.Link]

    @property
    def name(self) -> str:
        return f'{self.host.name}:{self.device}'

    @property
    def as_disabled(self) -> disabled_links.Disabled:
        return disabled_links.Disabled([
            (self.node.uuid, link) for link in self.providers or [
                port_links.Link(self.name, disabled_links.stand_in_name(
                    self.host.name, self.device))]])

    def carries(self, attached: server_survey.AttachedPort) -> bool:
        return any(attached.is_on(*pair) for pair in self.as_disabled.links)


def find(cloud: cloud_module.Cloud, name: str) -> NamedLink:
    """:param name: HOST:DEVICE, or the name or the id of a provider."""
    name, providers = name.strip(), cloud.placement.all_providers()
    roots = {p['uuid']: p['name'] for p in providers}
    links = [
        (p['root_provider_uuid'], port_links.Link(p['uuid'], p['name']))
        for p in providers if p['parent_provider_uuid']]
    host_name, _colon, device = name.partition(':')
    for root, link in links:
        if link.id == ids.canonical(name) or link.name == name:
            if link.device or not port_demand.NETWORK_CLASSES.isdisjoint(
                link_providers.inventories(cloud.placement, link.id),
            ):
                host_name, device = roots[root], link.device or link.agent

    known = {f'{roots[root]}:{x.device}' for root, x in links if x.device}
    for host, node in _nodes_named(cloud, host_name):
        own = [
            link for root, link in links if root == node.uuid and (
                link.device == device if link.device else
                link.agent == device and link_providers.inventories(
                    cloud.placement, link.id))]
        pfs = {pool.pf for pool in port_claims.stored_supply(
            host.context, node.uuid).pools if pool.pf}
        if own or device in pfs:
            return NamedLink(host, node, device, own)
        known |= {f'{host.name}:{pf}' for pf in pfs}
    raise cloud_module.not_found(_('link'), name, known)


def _nodes_named(
    cloud: cloud_module.Cloud, name: str,
) -> list[tuple[cloud_module.Host, 'objects.ComputeNode']]:
    """A provider is named after the hypervisor, whose name may differ."""
    hosts = {host.name: host for host in cloud.hosts()}
    if name in hosts:
        host = hosts[name]
        return [(host, n) for n in records.nodes_of(host.context, host.name)]
    cells = {host.cell and host.cell.uuid: host for host in hosts.values()}
    return [
        (hosts[node.host], node) for any_host in cells.values()
        for node in objects.ComputeNodeList.get_by_hypervisor(
            any_host.context, name)
        if node.hypervisor_hostname == name and node.host in hosts]


def set_state(
    cloud: cloud_module.Cloud, link: NamedLink, is_disabled: bool,
) -> Row:
    placement, node = cloud.placement, link.node
    providers = [provider.id for provider in link.providers]
    if is_disabled and not providers:
        providers = [placement.add_provider(disabled_links.stand_in_name(
            node.hypervisor_hostname, link.device), node.uuid)]
    for provider in providers:
        disabled_links.set_state(placement, provider, is_disabled)
    nameless = is_disabled and link.as_disabled.pfs(node.uuid) and any(
        pool.pf is None for pool in
        port_claims.stored_supply(link.host.context, node.uuid).pools)
    return {
        'link': link.name, 'providers': providers, 'disabled': is_disabled,
        'warnings': [
            _('Host %s has VFs whose PF has no known name. If they are this '
              "link's, ports without a guarantee can still get them.") %
            link.host.name] if nameless else []}


def render(report: abc.Mapping[str, ty.Any]) -> str:
    if not report['disabled']:
        return _('Link %s is in service.') % report['link']
    return '\n'.join([
        _('Link %(link)s is disabled. The ports that are on it stay there. To '
          'move them, run "nova-manage port_resources drain --link".') %
        report, *report['warnings']])


def audit_rows(
    disabled: disabled_links.Disabled, host: cloud_module.Host,
    survey: server_survey.Survey,
) -> abc.Iterator[Row]:
    """A row for each port that is still on a disabled link of the host."""
    nodes = {node.uuid for node in survey.nodes}
    own = [(node, link) for node, link in disabled.links if node in nodes]
    for each in survey.attached_ports() if own else ():
        if on := [link for node, link in own if each.is_on(node, link)]:
            yield output.drift_row(
                disabled_links.KIND, each.server.uuid, host.name,
                port=each.port['id'], provider=on[0].id,
                provider_name=on[0].name, project=each.server.project_id,
                note=_('the link is disabled: drain it, or enable it again'))
