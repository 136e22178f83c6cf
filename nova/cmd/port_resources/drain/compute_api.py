# SPDX-License-Identifier: Apache-2.0
"""Call the compute API with the operator's own credentials.

A move needs a user's token, for Cinder above all, and nova-manage has none.
"""

import http
import typing as ty

from keystoneauth1 import exceptions as ksa_exceptions
import openstack
from openstack import exceptions as sdk_exceptions
from oslo_config import cfg
import yaml

from nova import exception
from nova.i18n import _

# The first in which the events of an action say why it failed.
_MICROVERSION = '2.84'
_TIMEOUT = 120

Json = dict[str, ty.Any]


class Refused(exception.NovaException):
    """The API has said no, so the request had no effect."""


class NoAnswer(exception.NovaException):
    """The request may or may not have had an effect."""


class Compute:
    def __init__(self, cloud_name: str | None) -> None:
        """:raises: cfg.Error if there are no credentials."""
        try:
            region = openstack.config.get_cloud_region(cloud=cloud_name)
            region.config['api_timeout'] = (
                region.config.get('api_timeout') or _TIMEOUT)
            self._connection = openstack.connection.Connection(config=region)
            if region.get_auth() is None:
                raise sdk_exceptions.ConfigException(_('There are none.'))
        except (
            sdk_exceptions.ConfigException, ksa_exceptions.AuthPluginException,
            yaml.YAMLError, OSError,
        ) as error:
            raise cfg.Error(_(
                "drain needs an admin's credentials, from --os-cloud, "
                'OS_CLOUD or the other OS_ variables. %s') % error) from None

    def services(self) -> list[Json]:
        return list(self._call(
            'GET', '/os-services', params={'binary': 'nova-compute'},
        )['services'])

    def disable(self, service_id: str, reason: str) -> None:
        self._call('PUT', f'/os-services/{service_id}', json={
            'status': 'disabled', 'disabled_reason': reason})

    def server(self, server_id: str) -> Json | None:
        try:
            return dict(self._call('GET', f'/servers/{server_id}')['server'])
        except Refused as refusal:
            if refusal.kwargs['code'] == http.HTTPStatus.NOT_FOUND:
                return None
            raise

    def last_migration(self, server_id: str) -> Json:
        """Empty if the server has never moved."""
        found = self._call(
            'GET', '/os-migrations', params={'instance_uuid': server_id})
        return max(found['migrations'], key=lambda m: m['id'], default={})

    def last_failure(self, server_id: str) -> str | None:
        path = f'/servers/{server_id}/os-instance-actions'
        for action in self._call('GET', path)['instanceActions'][:1]:
            shown = self._call('GET', f'{path}/{action["request_id"]}')
            for event in shown['instanceAction']['events']:
                if event.get('details'):
                    return str(event['details']).strip()
        return None

    def act(self, server_id: str, action: str, body: Json | None) -> None:
        self._call('POST', f'/servers/{server_id}/action', json={action: body})

    def _call(self, method: str, path: str, **details: ty.Any) -> Json:
        try:
            response = self._connection.compute.request(
                path, method, microversion=_MICROVERSION, connect_retries=0,
                **details)
            sdk_exceptions.raise_from_response(response)
            return response.json() if response.content else {}
        except (
            ksa_exceptions.ClientException, sdk_exceptions.SDKException,
            ValueError,
        ) as error:
            status = getattr(error, 'status_code', None) or getattr(
                error, 'http_status', None) or 500
            kind = Refused if status < 500 else NoAnswer
            raise kind(
                _('The compute API: %s') %
                (getattr(error, 'details', None) or error), code=status,
            ) from None
