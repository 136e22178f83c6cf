# SPDX-License-Identifier: Apache-2.0
"""Wording that the lab's reports share."""


def counted(number: int, noun: str) -> str:
    """Give "1 port" or "2 ports"."""
    return f'{number} {noun}{"" if number == 1 else "s"}'
