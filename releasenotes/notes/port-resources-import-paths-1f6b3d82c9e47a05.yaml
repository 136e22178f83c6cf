---
upgrade:
  - |
    The former import paths of the series' Python modules are gone, and its
    modules may move again without notice. They are internal. A program that
    imports them should use the REST API, or the JSON output of ``nova-manage
    port_resources``, instead.
  - |
    A test that is built on ``PortResourcesTestCase`` now fails if one of its
    fault rules never fired, or if it stubs a name that does not exist. Give
    ``must_fire=False`` to a rule whose call the product may rightly avoid.
