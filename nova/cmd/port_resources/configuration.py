# SPDX-License-Identifier: Apache-2.0
"""Say in one line what is wrong with a command's configuration."""

from collections import abc
import functools
import sys

from oslo_config import cfg

from nova.cmd.port_resources import output
import nova.conf
from nova.i18n import _

CONF = nova.conf.CONF

EXIT_CODE = 2

# The sections that the commands read, and that are worth checking up front.
_SECTIONS = ('api_database', 'database', 'neutron', 'placement',
             'port_resources')


def check() -> None:
    """oslo.config converts a value only when it is read, perhaps much later.

    :raises: cfg.Error.
    """
    for section in _SECTIONS:
        dict(CONF[section])
    if not CONF.api_database.connection:
        raise cfg.Error(_(
            '[api_database] connection is not set. Give nova.conf with '
            '"nova-manage --config-file FILE port_resources ...".'))


def describe(error: cfg.Error) -> str:
    return _('The configuration is wrong: %s') % ' '.join(str(error).split())


def without_traceback(main: abc.Callable[[], int]) -> abc.Callable[[], int]:
    """Decorate a command's ``main``, which reads the configuration files."""
    @functools.wraps(main)
    def wrapper() -> int:
        try:
            return main()
        except cfg.Error as error:
            output.say(describe(error))
            sys.exit(EXIT_CODE)

    return wrapper
