# SPDX-License-Identifier: Apache-2.0
"""Put upstream, the hooks and our own modules together."""

import pathlib
import posixpath

import nova_series
from nova_series import patches
from nova_series import project
from nova_series import trees
from nova_series import upstream


def own_modules(
    checkout: project.Project, base: upstream.Release,
) -> dict[str, pathlib.Path]:
    """List our files under nova/, none of which may displace upstream's."""
    ours = checkout.files('nova')
    folders = {posixpath.dirname(name) for name in base.files}
    for name in ours:
        if name in base.files:
            raise nova_series.SeriesError(
                f"{name} would replace upstream's file. Remove it, and hook "
                'that file with a patch.')
        if name.removesuffix('/__init__.py') in folders:
            raise nova_series.SeriesError(
                f'{name} is in a folder that upstream has. Remove it.')
    return ours


def hooked(
    checkout: project.Project, base: upstream.Release,
) -> dict[str, trees.File]:
    with trees.locked(checkout.patches):
        series = patches.load(checkout.patches)
    return patches.apply(series, base.files)


def for_release(
    checkout: project.Project, base: upstream.Release,
) -> dict[str, trees.File]:
    ours = own_modules(checkout, base) | checkout.files('qos_lab')
    return hooked(checkout, base) | {
        name: trees.File.read(path) for name, path in ours.items()}


def for_development(
    checkout: project.Project, base: upstream.Release,
) -> pathlib.Path:
    """Refresh the tree that editable installs import, and return it.

    Our files are links, so that an edit takes effect at once.
    """
    folder = checkout.build / 'stage'
    with trees.locked(folder):
        ours = own_modules(checkout, base)
        ours['qos_lab'] = checkout.root / 'qos_lab'
        links = {name: trees.Link(path) for name, path in ours.items()}
        trees.sync(folder, {**hooked(checkout, base), **links})
    return folder
