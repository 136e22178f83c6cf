# SPDX-License-Identifier: Apache-2.0
"""``audit``: report the moves that will never end, and have them repaired."""

from collections import abc
import contextlib
import typing as ty

import oslo_messaging as messaging

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
from nova.compute.port_resources.audit import survey as server_survey
from nova.compute.port_resources.move import dead as dead_moves
from nova.compute.port_resources import rpcapi as series_rpcapi
from nova.i18n import _
from nova import objects

KIND = 'dead-move'

_CURES = {
    dead_moves.Verdict.STALLED: _(
        'The move makes no progress. Start nova-compute on %(source)s and on '
        '%(destination)s. If the server then stays in its task, run '
        '"openstack server set --state error", repair again, and hard reboot '
        'it.'),
    dead_moves.Verdict.HALF_REVERTED: _(
        'A revert stopped half-way, and the guest\'s disks may be only on '
        '%(source)s. Save what you need from there, then delete the server, '
        'or hard reboot it and migrate it.'),
}
_LIVE_CURE = _(
    'Repair it with --repair, which needs nova-compute to run on %(source)s '
    'and on %(destination)s, and the guest on one of them. If that does not '
    'help, destroy any copy of the guest on %(destination)s, hard reboot the '
    'server, and repair again.')
_CURE = _(
    'Repair it with --repair, which needs this release of nova-compute to run '
    'on %(host)s.')


def audit(
    cloud: cloud_module.Cloud, hosts: abc.Sequence[cloud_module.Host],
    server_id: str | None, repair: bool,
) -> abc.Iterator[dict[str, ty.Any]]:
    """A row for each dead move, in the form of the audit's other rows."""
    for host in output.with_progress(hosts, _('Reading the moves of host')):
        found = remaining = _find(cloud, host, server_id)
        if repair and any(move.is_repairable for move in found.values()):
            with contextlib.suppress(messaging.MessagingException):
                series_rpcapi.SeriesAPI().repair_moves(
                    host.context, host.name, server_id)
            remaining = _find(cloud, host, server_id)
        for uuid, move in found.items():
            yield {
                'server': move.migration.instance_uuid,
                'host': host.name,
                'kind': KIND,
                'port': None,
                'provider': None,
                'resource': uuid,
                'wanted': None,
                'held': None,
                'provider_name': None,
                'repaired': uuid not in remaining,
                'note': _cure(remaining[uuid]) if uuid in remaining else None,
                'fits': None,
            }


def _find(
    cloud: cloud_module.Cloud, host: cloud_module.Host, server_id: str | None,
) -> dict[str, dead_moves.DeadMove]:
    return {
        move.migration.uuid: move for move in dead_moves.find(
            host.context, cloud.placement, host.name,
            server_survey.nodes_of(host.context, host.name),
            objects.InstanceList.get_uuids_by_host(host.context, host.name))
        if server_id in (None, move.migration.instance_uuid)}


def _cure(move: dead_moves.DeadMove) -> str:
    migration = move.migration
    needs_guest = (
        migration.is_live_migration and
        move.verdict is dead_moves.Verdict.RETURN)
    return _CURES.get(move.verdict, _LIVE_CURE if needs_guest else _CURE) % {
        'host': move.host, 'source': migration.source_compute,
        'destination': migration.dest_compute or _('the destination')}
