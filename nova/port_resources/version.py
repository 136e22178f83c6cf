# SPDX-License-Identifier: Apache-2.0
"""Read Nova's version in the same way with every release of pbr."""

from importlib import metadata

import pbr.version
from typing_extensions import override


class VersionInfo(pbr.version.VersionInfo):
    """Before 7.1, pbr reads a version such as 33.0.2+qos.1 as 33.0.1."""

    @override
    def semantic_version(self) -> pbr.version.SemanticVersion:
        try:
            release = metadata.version(self.package).partition('+')[0]
        except metadata.PackageNotFoundError:
            return super().semantic_version()
        return pbr.version.SemanticVersion.from_pip_string(release)
