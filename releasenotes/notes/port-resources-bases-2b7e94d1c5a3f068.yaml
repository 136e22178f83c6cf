---
features:
  - |
    The series now also builds on Nova 33.0.2, 32.2.1 and 31.3.1, as in
    ``pip install -C base=33.0.2 .``, and runs on Python 3.10 there. The Neutron
    plugin loads in Neutron 26 to 29. Installing either upgrades no library.
fixes:
  - |
    With pbr before 7.1, Nova reported a wrong version for a build of the
    series.
