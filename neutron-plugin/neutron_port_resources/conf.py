# SPDX-License-Identifier: Apache-2.0
"""Define the plugin's options in ``neutron.conf``."""

from oslo_config import cfg

GROUP = 'port_resources'

_OPTIONS = [
    cfg.StrOpt(
        'unbookable_guarantees',
        default='refuse',
        choices=[
            ('allow', 'Accept the change, and allocate nothing for it.'),
            ('refuse', 'Answer 409.'),
        ],
        help="""
What to do with a change that adds or raises a guarantee that Placement cannot
hold. That is a guarantee of a server's port on a network for which no host
reports a resource provider, or the guarantees of a trunk's subports beyond
their parent's.

Give this the same value as the option of the same name in nova.conf.
"""),
    cfg.BoolOpt(
        'unified_limits',
        default=True,
        help="""
Refuse a change that takes a project over one of Nova's unified limits for
bandwidth or packet rate, if Keystone has such a limit.

The limits are read with the ``[oslo_limit]`` section, which is like the one in
nova.conf and names the endpoint of the compute service. Without that section
they are read with the credentials and the region in ``[nova]``.
"""),
    cfg.IntOpt(
        'max_servers_per_change',
        default=1000,
        min=1,
        help="""
The most servers whose guarantees one request may change, through the policy of
their network or a rule of their policy.

All of their allocations are written in one request to Placement, which must
answer within ``[placement] timeout``. Raise that together with this option.
"""),
]


def register_opts() -> None:
    """Not done on import, because Nova has an option of the same name."""
    cfg.CONF.register_opts(_OPTIONS, GROUP)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, _OPTIONS)]


def refuses_unbookable() -> bool:
    return bool(cfg.CONF[GROUP].unbookable_guarantees == 'refuse')


def uses_unified_limits() -> bool:
    return bool(cfg.CONF[GROUP].unified_limits)


def max_servers() -> int:
    return int(cfg.CONF[GROUP].max_servers_per_change)
