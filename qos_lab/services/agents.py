# SPDX-License-Identifier: Apache-2.0
"""Simulated Open vSwitch and SR-IOV agents, speaking Neutron's real RPC.

Like the real ones they report their links, and call a port up once it is
bound to their host, plugged into a live guest there, and wired on the host.
"""

from collections import abc
import logging
import threading
import time
import typing as ty

from neutron.agent import rpc as agent_rpc
from neutron.api.rpc.callbacks import resources
from neutron.conf.agent import common as agent_conf
from neutron_lib.agent import topics
from neutron_lib import constants
from neutron_lib import context
from oslo_config import cfg
import oslo_messaging

from qos_lab import faults
from qos_lab import folder
from qos_lab import guests
from qos_lab import live_jobs
from qos_lab import milestones
from qos_lab import plugs
from qos_lab import topology

LOG = logging.getLogger(__name__)

_REPORT_INTERVAL = 30
_POLL_INTERVAL = 0.1
_WHOLE_UNITS = {
    'allocation_ratio': 1.0,
    'min_unit': 1,
    'step_size': 1,
    'reserved': 0,
}


def start(home: folder.Folder) -> None:
    agent_conf.register_agent_state_opts_helper(cfg.CONF)
    threading.Thread(target=_report, args=[home], daemon=True).start()
    # The hypervisors' jobs run here because this process outlives Nova's.
    _repeat(live_jobs.Jobs(home).advance, _POLL_INTERVAL)
    for host in home.host_names():
        wiring = _Wiring(home, host)
        agent_rpc.create_consumers(
            [wiring],
            topics.AGENT,
            [
                [topics.PORT, topics.UPDATE],
                [topics.PORT_BINDING, topics.ACTIVATE],
            ],
        )
        _repeat(wiring.poll, _POLL_INTERVAL)


def _repeat(step: abc.Callable[[], None], interval: float) -> None:
    def loop() -> None:
        while True:
            try:
                step()
            except Exception:
                LOG.exception('A simulated agent failed; it will try again')
                time.sleep(1)
            else:
                time.sleep(interval)

    threading.Thread(target=loop, daemon=True).start()


def _report(home: folder.Folder) -> None:
    # Neutron hangs the links under providers that the computes make.
    milestones.wait(home, milestones.COMPUTES)
    api = agent_rpc.PluginReportStateAPI(topics.REPORTS)

    def heartbeat() -> None:
        for host in home.host_names():
            for state in (_ovs_state(host), _sriov_state(host)):
                state.update(
                    host=host,
                    topic=constants.L2_AGENT_TOPIC,
                    resource_versions=resources.LOCAL_RESOURCE_VERSIONS,
                )
                api.report_state(_admin(), state, use_call=True)
        milestones.reach(home, milestones.AGENTS)

    _repeat(heartbeat, _REPORT_INTERVAL)


def _admin() -> object:
    return context.get_admin_context_without_session()


def _links(host: str, names: list[str], kbps: int) -> dict[str, ty.Any]:
    return {
        'extensions': ['qos'],
        constants.RP_BANDWIDTHS: {
            name: {'egress': kbps, 'ingress': kbps} for name in names
        },
        constants.RP_INVENTORY_DEFAULTS: _WHOLE_UNITS,
        'resource_provider_hypervisors': dict.fromkeys([*names, host], host),
    }


def _ovs_state(host: str) -> dict[str, ty.Any]:
    bridges = topology.bridges(host)
    return {
        'binary': constants.AGENT_PROCESS_OVS,
        'agent_type': constants.AGENT_TYPE_OVS,
        'configurations': {
            **_links(host, list(bridges.values()), topology.BRIDGE_KBPS),
            constants.RP_PP_WITHOUT_DIRECTION: {
                host: {'any': topology.HOST_KPPS}
            },
            constants.RP_PP_WITH_DIRECTION: {},
            constants.RP_PP_INVENTORY_DEFAULTS: _WHOLE_UNITS,
            'bridge_mappings': bridges,
            'integration_bridge': 'br-int',
            'datapath_type': 'system',
            'ovs_hybrid_plug': False,
            'tunnel_types': ['vxlan'],
        },
    }


def _sriov_state(host: str) -> dict[str, ty.Any]:
    names = [pf.name for pf in topology.PFS]
    return {
        'binary': constants.AGENT_PROCESS_NIC_SWITCH,
        'agent_type': constants.AGENT_TYPE_NIC_SWITCH,
        'configurations': {
            **_links(host, names, topology.PF_KBPS),
            'device_mappings': {topology.SRIOV_PHYSNET: names},
        },
    }


class _Wiring:
    """Keeps Neutron told which of one host's ports are up."""

    target = oslo_messaging.Target(version='1.5')

    def __init__(self, home: folder.Folder, host: str) -> None:
        self._home = home
        self._host = host
        self._api = agent_rpc.PluginApi(topics.PLUGIN)
        self._guests = guests.Store(home.guests(host))
        self._plugs = plugs.Store(home.plugs(host))
        self._read_at = 0.0
        self._plugged: set[str] = set()
        self._disabled: set[str] = set()
        self._lock = threading.Lock()
        self._unreported_since: dict[str, float] = {}

    def port_update(
        self, context: object, port: dict[str, ty.Any], **kwargs: object
    ) -> None:
        if port['admin_state_up']:
            self._disabled.discard(port['id'])
        else:
            self._disabled.add(port['id'])
        if port.get('binding:host_id') == self._host:
            self._revisit(port['id'])

    def binding_activate(
        self, context: object, port_id: str, host: str
    ) -> None:
        if host == self._host:
            self._revisit(port_id)

    def _revisit(self, port_id: str) -> None:
        # A port that is not plugged yet is noticed when it is.
        if port_id in self._plugged:
            self._note(port_id)

    def _note(self, port_id: str) -> None:
        with self._lock:
            self._unreported_since.setdefault(port_id, time.monotonic())

    def poll(self) -> None:
        self._scan()
        with self._lock:
            waiting = list(self._unreported_since.items())
        for port_id, since in waiting:
            fault = faults.read(self._home)
            if fault.agent_silent:
                return
            if time.monotonic() - since >= fault.agent_delay:
                self._report_port(port_id)

    def _scan(self) -> None:
        changed_at = max(self._guests.changed_at(), self._plugs.changed_at())
        if changed_at < self._read_at - guests.TIME_STAMP_GRAIN:
            return
        self._read_at = time.time()
        before, on_host = self._plugged, self._plugs.all()
        self._plugged = {
            interface.port_id
            for guest in self._guests.all()
            if guest.is_live
            for interface in guest.interfaces
            if plugs.is_wired(interface, on_host)
        }
        for port_id in before ^ self._plugged:
            self._note(port_id)

    def _report_port(self, port_id: str) -> None:
        self._scan()
        with self._lock:
            del self._unreported_since[port_id]
        up = port_id in self._plugged and port_id not in self._disabled
        tell = (
            self._api.update_device_up if up else self._api.update_device_down
        )
        try:
            tell(_admin(), port_id, f'simulated-{self._host}', self._host)
        except Exception:
            self._note(port_id)
            raise
