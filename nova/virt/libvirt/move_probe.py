# SPDX-License-Identifier: Apache-2.0
"""Look at what a move is doing to a guest, or has done to its disks."""

import os
import typing as ty

from nova.compute import power_state
from nova import exception
from nova import objects
from nova.virt.libvirt import utils as libvirt_utils

# libvirt's VIR_DOMAIN_JOB_BOUNDED and VIR_DOMAIN_JOB_UNBOUNDED. The others are
# no job, and the ways in which one has ended.
_RUNNING_JOBS = (1, 2)


def has_job(host: ty.Any, instance: 'objects.Instance') -> bool:
    """libvirt goes on with a migration after nova-compute has died.

    :param host: the driver's connection to libvirt.
    """
    try:
        guest = host.get_guest(instance)
    except exception.InstanceNotFound:
        return False
    # Only the source may ask about a migration's job. An incoming guest gets
    # its stored definition when the migration ends.
    if not guest.has_persistent_configuration():
        return bool(guest.get_power_state(host) != power_state.SHUTDOWN)
    return guest.get_job_info().type in _RUNNING_JOBS


def has_disks_set_aside(instance: 'objects.Instance') -> bool:
    return os.path.exists(
        f'{libvirt_utils.get_instance_path(instance)}_resize')
