# SPDX-License-Identifier: Apache-2.0
"""Start a cloud, take the tour on it, and remove it."""

import dataclasses
import os
import sys

from qos_lab import cloud
from qos_lab import lab
from qos_lab import options
from qos_lab.demo import real_tour
from qos_lab.demo import screen
from qos_lab.demo import stage
from qos_lab.demo import tour

_SETTINGS = (
    # Or the periodic audit might mend the leak before the operator sees it.
    'nova:port_resources.audit_mode=report',
    # Nobody changes a policy while the demo repairs.
    'nova:port_resources.audit_settle_time=2',
)


def run(
    asked: options.Options, directory: str | os.PathLike[str] | None
) -> None:
    shown = screen.Screen(sys.stdout)
    guide = real_tour.RealTour if asked.real else tour.Tour
    shown.say(guide.INTRODUCTION)
    asked = dataclasses.replace(asked, settings=(*_SETTINGS, *asked.settings))
    with (
        lab.temporary(asked, shown.say, directory) as running,
        cloud.Cloud(running) as apis,
    ):
        guide(stage.Stage(apis, shown)).run()
    shown.heading('Done')
    up = 'qos-lab up --real' if asked.real else 'qos-lab up'
    shown.say(
        f'Every step ended as it should, and the cloud is stopped. '
        f'"{up}" starts one to keep.'
    )
