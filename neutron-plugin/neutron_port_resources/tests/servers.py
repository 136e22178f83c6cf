# SPDX-License-Identifier: Apache-2.0
"""Placement and a stand-in for Nova's server list, with faults on demand."""

import dataclasses
import socketserver
import threading
from wsgiref import simple_server

from oslo_config import cfg
from placement import conf as placement_conf
from placement import context as placement_context
from placement.db.sqlalchemy import migration
from placement import db_api
from placement import deploy
import webob
import webob.dec


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True

    def handle_error(self, request, client_address):
        """A client that timed out has closed its socket."""


class _Handler(simple_server.WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass


@dataclasses.dataclass
class _Fault:
    methods: tuple
    handler: object
    times: float
    hits: int = 0


class Front:
    """Serves an application on a free local port, as a proxy would."""

    def __init__(self, application):
        self.application = application
        self._unchecked = []
        self.reset()
        server = simple_server.make_server(
            '127.0.0.1', 0, self._serve, _Server, _Handler)
        self.url = f'http://127.0.0.1:{server.server_port}'
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def reset(self):
        self.requests = []
        self.faults = []

    def intercept(self, methods, handler, times=1):
        """Answer with handler(forward), where forward() asks the service."""
        self.faults.append(_Fault(methods, handler, times))
        self._unchecked.append(self.faults[-1])

    def take_unfired(self):
        """The faults since the last call that no request has met."""
        faults, self._unchecked = self._unchecked, []
        return [fault for fault in faults if not fault.hits]

    @webob.dec.wsgify
    def _serve(self, request):
        request.make_body_seekable()
        request.headers['X-Auth-Token'] = 'admin'

        def forward():
            return request.copy().get_response(self.application)

        if request.path == '/':
            return forward()
        self.requests.append(request)
        for fault in self.faults:
            if request.method in fault.methods and fault.hits < fault.times:
                fault.hits += 1
                return fault.handler(forward)
        return forward()


def html(status):
    return lambda forward: webob.Response(
        '<html><body>compute1 proxy page</body></html>', status=status)


def placement_application(folder):
    # Neutron asks every database session in the process for its If-Match.
    for name in ('get_transaction_constraint', 'clear_transaction_constraint'):
        setattr(placement_context.RequestContext, name, lambda self: None)
    conf = cfg.ConfigOpts()
    placement_conf.register_opts(conf)
    conf.set_override(
        'connection', f'sqlite:///{folder}/placement.db', 'placement_database')
    conf.set_override('sqlite_synchronous', False, 'placement_database')
    conf.set_override('auth_strategy', 'noauth2', 'api')
    conf([], default_config_files=[])
    db_api.configure(conf)
    migration.create_schema()
    return deploy.loadapp(conf)


class ServerList:
    """Nova's servers, listed one a page. The lab tests the real ones."""

    def __init__(self):
        self.servers = {}
        # The servers whose cell's database refuses connections, or hangs.
        self.cut_off = set()
        self.hangs = False

    def reset(self):
        self.__init__()

    @webob.dec.wsgify
    def __call__(self, request):
        if request.path == '/os-migrations':
            fields = self.servers.get(request.GET['instance_uuid'], {})
            return webob.Response(json={'migrations': [
                {'uuid': uuid} for uuid in fields.get('migrations', ())]})
        if request.path.startswith('/servers/'):
            return self._show(request.path.removeprefix('/servers/'))
        if request.path != '/servers':
            return webob.Response(status=404)
        if self.hangs:
            return webob.Response(status=504)
        query = request.GET.dict_of_lists()
        marker = query.pop('marker', [''])[0]
        servers = self.servers if query.pop('all_tenants', None) else {}
        found = [
            {'id': uuid} for uuid, fields in sorted(servers.items())
            if uuid > marker and uuid not in self.cut_off and all(
                dict(fields, uuid=uuid).get(key) in values
                for key, values in query.items())]
        body = {'servers': found[:1]}
        if found:
            body['servers_links'] = [{'rel': 'next'}]
        return webob.Response(json=body)

    def _show(self, uuid):
        if uuid not in self.servers:
            return webob.Response(status=404, json={'itemNotFound': {
                'code': 404,
                'message': f'Instance {uuid} could not be found.'}})
        if uuid in self.cut_off:
            return webob.Response(status=500, json={'computeFault': {
                'code': 500, 'message': 'Unexpected API Error.'}})
        fields = self.servers[uuid]
        return webob.Response(json={'server': {
            'id': uuid, 'tenant_id': fields.get('project_id'),
            'status': fields.get('status', 'ACTIVE'),
            'OS-EXT-STS:task_state': fields.get('task_state'),
            'flavor': {'extra_specs': fields.get('extra_specs', {})}}})
