# SPDX-License-Identifier: Apache-2.0
"""The PEP 517 backend: stage the series, then let setuptools build it."""

from collections import abc
import contextlib
import io
import os
import pathlib
import tarfile
import tempfile
from typing import Any
import zipfile

from setuptools import build_meta

import nova_series
from nova_series import metadata
from nova_series import project
from nova_series import stage
from nova_series import trees
from nova_series import upstream

Settings = dict[str, Any] | None


def get_requires_for_build_wheel(
    config_settings: Settings = None,
) -> list[str]:
    # "==" would also match our own wheel, whose version only adds "+qos.N".
    return [f'nova==={_checkout(config_settings).pin.version}']


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str,
    config_settings: Settings = None,
    metadata_directory: str | None = None,
) -> str:
    checkout = _checkout(config_settings)
    output = os.path.abspath(wheel_directory)
    with _plain_errors():
        distribution = upstream.installed(checkout.pin)
        base = upstream.from_distribution(distribution, checkout.pin)
        tree = stage.for_release(checkout, base)
        config = metadata.setup_cfg(checkout, distribution, tree)
    with _inside(checkout, tree, config):
        return build_meta.build_wheel(output, config_settings)


def build_editable(
    wheel_directory: str,
    config_settings: Settings = None,
    metadata_directory: str | None = None,
) -> str:
    """Build a wheel that has the metadata, and a path to build/stage."""
    checkout = _checkout(config_settings)
    output = os.path.abspath(wheel_directory)
    with _plain_errors():
        distribution = upstream.installed(checkout.pin)
        base = upstream.from_distribution(distribution, checkout.pin)
        upstream.keep(checkout, base)
        folder = stage.for_development(checkout, base)
        tree = {name: file for name, file in base.files.items()
                if not name.startswith('nova/')}
        config = metadata.setup_cfg(checkout, distribution, tree)
    with _inside(checkout, tree, config):
        name = build_meta.build_wheel(output, config_settings)
    # A plain path: type checkers follow it, and the checkout's own nova/,
    # which has no __init__.py, cannot shadow it.
    _add_to_wheel(pathlib.Path(output, name), '__editable__.nova.pth',
                  os.fsencode(folder) + b'\n')
    return name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Pack the checkout, which holds nothing of upstream's."""
    checkout = project.this_checkout()
    output = os.path.abspath(sdist_directory)
    tree = {path.name: trees.Link(path) for path in checkout.root.iterdir()
            if path.name not in ('build', 'dist', 'PKG-INFO')
            and path.suffix != '.egg-info'}
    with _inside(checkout, tree, (checkout.root / 'setup.cfg').read_bytes()):
        name = build_meta.build_sdist(output, config_settings)
    _mark_dynamic(pathlib.Path(output, name))
    return name


def _checkout(config_settings: Settings) -> project.Project:
    """The checkout, on the base that "-C base=VERSION" names."""
    base = (config_settings or {}).get('base')
    with _plain_errors():
        return project.this_checkout().on(None if base is None else str(base))


def _mark_dynamic(path: pathlib.Path) -> None:
    """Stop installers trusting metadata that lacks upstream's share."""
    marks = ''.join(f'\nDynamic: {field}' for field in metadata.MERGED_FIELDS)
    with (
        tarfile.open(fileobj=io.BytesIO(path.read_bytes())) as old,
        tarfile.open(path, 'w:gz') as new,
    ):
        for member in old:
            name = member.name.partition('/')[2]
            content = old.extractfile(member)
            if content and name == 'PKG-INFO':
                data = content.read().replace(b'\n', f'{marks}\n'.encode(), 1)
                member.size, content = len(data), io.BytesIO(data)
            if not name.startswith('nova.egg-info'):
                new.addfile(member, content)


def _add_to_wheel(path: pathlib.Path, name: str, data: bytes) -> None:
    with zipfile.ZipFile(path) as wheel:
        members = {item: wheel.read(item) for item in wheel.namelist()}
    record = next(item for item in members if item.endswith('/RECORD'))
    digest = upstream.record_hash('sha256', data)
    members[record] += f'{name},sha256={digest},{len(data)}\n'.encode()
    with zipfile.ZipFile(path, 'w') as wheel:
        for item, content in {name: data, **members}.items():
            wheel.writestr(item, content)


@contextlib.contextmanager
def _inside(
    checkout: project.Project, tree: trees.Tree, setup_cfg: bytes,
) -> abc.Iterator[None]:
    """Work in a temporary project, to leave nothing in the checkout."""
    before = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        trees.sync(pathlib.Path(folder), {
            **tree,
            'README.md': trees.File.read(checkout.root / 'README.md'),
            'setup.cfg': trees.File(setup_cfg),
        })
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


@contextlib.contextmanager
def _plain_errors() -> abc.Iterator[None]:
    try:
        yield
    except nova_series.SeriesError as error:
        raise SystemExit(f'error: {error}') from None
