# SPDX-License-Identifier: Apache-2.0
"""Build and maintain the patch series.

The backend needs setuptools, and the test runner needs the test extra. The
rest uses the standard library alone, so that it runs before any environment
exists.
"""


class SeriesError(Exception):
    """A problem that the user can fix, with a message that says how."""
