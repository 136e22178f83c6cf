# SPDX-License-Identifier: Apache-2.0
"""Define the option that books instance disks on a shared pool."""

from oslo_config import cfg

from nova.conf import port_resources

ALL_OPTS: list[cfg.Opt] = [
    cfg.BoolOpt(
        'use_shared_disk_provider',
        default=False,
        help="""
Book instance disks on a shared pool instead of on the compute node.

The pool is a resource provider that has ``DISK_GB`` and the trait
``MISC_SHARES_VIA_AGGREGATE``, in an aggregate with the node. The node then
stops offering ``DISK_GB``, and its servers' disk moves to the pool. Turning
this off moves it back.

Set this on nova-compute and nova-scheduler.
"""),
]


def register_opts(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(ALL_OPTS, group=port_resources.port_resources_group)


def list_opts() -> dict[cfg.OptGroup, list[cfg.Opt]]:
    return {port_resources.port_resources_group: ALL_OPTS}
