# SPDX-License-Identifier: Apache-2.0
"""Define the policy rules that the port resources series adds."""

from oslo_policy import policy

from nova.policies import base

MOVE_TO_FIT = 'os_compute_api:os-attach-interfaces:move_to_fit'


def list_rules() -> list[policy.RuleDefault]:
    return [policy.DocumentedRuleDefault(
        name=MOVE_TO_FIT,
        check_str=base.PROJECT_MEMBER_OR_ADMIN,
        description="""Have a server live migrated if its host has no room for
the port that is being attached.

This applies only if ``[port_resources] move_to_fit`` is set.""",
        operations=[
            {'method': 'POST', 'path': '/servers/{server_id}/os-interface'}],
        scope_types=['project'])]
