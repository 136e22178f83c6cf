# SPDX-License-Identifier: Apache-2.0
"""The service plugin that Neutron loads as ``port_resources``."""

from importlib import metadata

from neutron_lib.services import base

KNOWN_NEUTRON_SERIES = ('26', '27', '28', '29')


class PortResourcesPlugin(base.ServicePluginBase):
    """Books or refuses every QoS policy change on a bound port."""

    required_service_plugins = ['qos']
    supported_extension_aliases: list[str] = []

    def __init__(self) -> None:
        super().__init__()
        _require_known_neutron()
        # Imported late: on another Neutron the import itself may fail.
        from neutron_port_resources import hooks
        self._hooks = hooks.Hooks()
        self._hooks.install()

    @classmethod
    def get_plugin_type(cls) -> str:
        return 'port_resources'

    def get_plugin_description(self) -> str:
        return 'Books QoS policy changes on bound ports in Placement.'


def _require_known_neutron() -> None:
    version = metadata.version('neutron')
    if version.split('.')[0] not in KNOWN_NEUTRON_SERIES:
        raise RuntimeError(
            f'The port_resources service plugin supports Neutron '
            f'{KNOWN_NEUTRON_SERIES[0]}.x to {KNOWN_NEUTRON_SERIES[-1]}.x '
            f'only, but this is Neutron {version}. '
            f'Install a release of neutron-port-resources made for it, or '
            f'remove port_resources from [DEFAULT] service_plugins.')
