# SPDX-License-Identifier: Apache-2.0
"""The check of the direction of imports."""

from nova_series import lint
from nova_series import upstream
from tests import helpers
from tests.unit import base

CONTRACT = """
[tool.importlinter]
root_package = "nova"
[[tool.importlinter.contracts]]
name = "Imports run one way"
type = "layers"
layers = ["nova.compute.high", "nova.compute.low"]
"""


class LayersTest(base.CheckoutTest):
    # As a hook would, upstream imports a module of ours.
    MORE_UPSTREAM = {base.API: 'from nova.compute import high\n'}

    def passes(self, **modules):
        with (self.root / 'pyproject.toml').open('a') as file:
            file.write(CONTRACT)
        helpers.write(self.root, {
            f'nova/compute/{name}.py': text
            for name, text in {'high': '', 'low': '', **modules}.items()})
        return lint.imports_pass(
            self.checkout, upstream.pristine(self.checkout))

    def test_a_chain_through_upstream_does_not_count(self):
        self.assertTrue(self.passes(high='from nova.compute import low',
                                    low='from nova.compute import api'))

    def test_an_import_of_a_higher_layer_fails(self):
        self.assertFalse(self.passes(low='from nova.compute import high'))

    def test_a_module_in_no_layer_fails(self):
        self.assertFalse(self.passes(stray=''))
