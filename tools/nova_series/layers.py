# SPDX-License-Identifier: Apache-2.0
"""Prepare the tree on which import-linter checks the direction of imports."""

import pathlib
import re

from nova_series import project
from nova_series import sources
from nova_series import trees
from nova_series import upstream

# The options and the policy rules come before every layer, as upstream's
# nova.conf and nova.policies import them.
_OUTSIDE = ('nova.conf.', 'nova.policies.', 'nova.tests.')


def read(checkout: project.Project) -> list[str]:
    """List the modules and packages that the contracts put in layers."""
    config = project.read_toml(checkout.root / 'pyproject.toml')
    contracts = config['tool'].get('importlinter', {}).get('contracts', [])
    return [name for contract in contracts if 'containers' not in contract
            for layer in contract.get('layers', [])
            for name in re.findall(r'[\w.]+', layer)]


def strays(checkout: project.Project) -> list[str]:
    """Name our modules that are in no layer, which nothing would check."""
    covered = (*_OUTSIDE, *(f'{name}.' for name in read(checkout)))
    return [path for path in checkout.files('nova') if path.endswith('.py') and
            not f'{sources.module_name(path)}.'.startswith(covered)]


def stage(checkout: project.Project, base: upstream.Release) -> pathlib.Path:
    """Lay our source among empty stand-ins for upstream's modules.

    Upstream's modules import each other in every direction, and our hooks
    import ours from them. With their real text, each of our modules would
    seem to import all the others.
    """
    tree = {path: trees.File(b'') for path in base.files}
    tree |= {path: trees.File.read(file)
             for path, file in checkout.files('nova').items()}
    folder = checkout.build / 'layers'
    with trees.locked(folder):
        trees.sync(folder, {path: file for path, file in tree.items()
                            if path.endswith('.py') and '/tests/' not in path})
    return folder
