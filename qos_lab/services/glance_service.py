# SPDX-License-Identifier: Apache-2.0
"""Glance, with its images in the lab's folder."""

import importlib

import sqlalchemy

from qos_lab import folder
from qos_lab import service_config
from qos_lab.services import embed
from qos_lab.services import web

_PASTE_FILE = 'glance-api-paste.ini'


def load(home: folder.Folder, state: folder.State) -> web.Application:
    embed.prepare('glance', home, state)
    embed.copy_paste_file('glance', _PASTE_FILE, home.etc / _PASTE_FILE)
    if not state.initialised:
        _create_tables(service_config.database_url(home, state, 'glance'))
    return importlib.import_module('glance.common.wsgi_app').init_app()


def _create_tables(url: str) -> None:
    from glance.db.sqlalchemy import models
    from glance.db.sqlalchemy import models_metadef

    engine = sqlalchemy.create_engine(url)
    models.register_models(engine)
    models_metadef.register_models(engine)
    engine.dispose()
