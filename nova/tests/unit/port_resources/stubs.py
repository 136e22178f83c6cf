# SPDX-License-Identifier: Apache-2.0
"""Keep a stub from outliving the name that it stands in for."""

import inspect
import pkgutil


class StrictStubs:
    """Upstream's stub_out() makes a missing name, and so stubs nothing."""

    def stub_out(self, old, new):
        caller = inspect.currentframe().f_back.f_globals['__name__']
        # Upstream's fixtures have such stubs, which are not ours to mend.
        if not caller.startswith('nova.tests.fixtures.'):
            pkgutil.resolve_name(old)
        super().stub_out(old, new)
