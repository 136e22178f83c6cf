# SPDX-License-Identifier: Apache-2.0
heat_template_version: 2021-04-16
description: A server with a guaranteed bridge port and a bonded pair of VFs.

parameters:
  image: {type: string}
  flavor: {type: string}
  bridge_network: {type: string}
  sriov_network: {type: string}
  policy_id: {type: string, description: "The id of a QoS policy, not its name."}
  scaled_up: {type: boolean, default: false}

conditions:
  scaled_up: {get_param: scaled_up}

resources:
  control:
    type: OS::Neutron::Port
    properties: &bridge_port
      network: {get_param: bridge_network}
      qos_policy: {get_param: policy_id}

  extra:
    type: OS::Neutron::Port
    condition: scaled_up
    properties: *bridge_port

  bond_a:
    type: OS::Neutron::Port
    properties: &bond_member
      network: {get_param: sriov_network}
      binding:vnic_type: direct
      qos_policy: {get_param: policy_id}
      tags: ["apart:bond0"]

  bond_b:
    type: OS::Neutron::Port
    properties: *bond_member

  server:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      user_data_format: RAW
      networks:
        list_concat:
          - - port: {get_resource: control}
            - port: {get_resource: bond_a}
            - port: {get_resource: bond_b}
          - if: [scaled_up, [port: {get_resource: extra}], []]
