# SPDX-License-Identifier: Apache-2.0
"""Ask Keystone for the names of the projects."""

import re

from keystoneauth1 import exceptions as ksa_exceptions

from nova.cmd.port_resources import cloud as cloud_module
from nova.cmd.port_resources import output
import nova.conf
from nova import exception
from nova.i18n import _
from nova import utils

CONF = nova.conf.CONF


def names(cloud: cloud_module.Cloud) -> dict[str, str]:
    """By id. The ``[neutron]`` user asks, who has the admin role.

    A report is of use without them, so a failure only leaves them out.
    """
    try:
        keystone = utils.get_ksa_adapter(
            'identity', min_version=(3, 0), max_version=(3, 'latest'),
            ksa_auth=cloud.neutron.admin.httpclient.auth)
        projects = keystone.get(
            '/projects', raise_exc=True,
            timeout=CONF.port_resources.request_timeout).json()['projects']
    except (ksa_exceptions.ClientException, KeyError, ValueError) as error:
        output.say(_('Keystone gives no names of projects: %s') % error)
        return {}
    return {project['id']: project['name'] for project in projects}


def id_of(name_or_id: str, known: dict[str, str], in_use: set[str]) -> str:
    """:param in_use: ids that servers have, though Keystone may lack them."""
    if name_or_id in in_use or name_or_id in known:
        return name_or_id
    if named := [id_ for id_ in known if known[id_] == name_or_id]:
        return cloud_module.only(_('project'), name_or_id, named)
    if known:
        raise cloud_module.not_found(_('project'), name_or_id, known.values())
    if re.fullmatch('[0-9a-f-]{32,36}', name_or_id):
        return name_or_id
    raise exception.NovaException(
        _('Without Keystone, a project can be given only by its id.'))
