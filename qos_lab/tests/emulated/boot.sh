#!/bin/bash
# SPDX-License-Identifier: Apache-2.0
# The first process of the emulated host. Its root is the machine's own, with
# every change kept in memory. machine.py sets the variables in capitals.
set -eux
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
for folder in /run /var/cache /var/lib /var/log /etc/libvirt /usr/lib/modules
do
    mkdir -p $folder
    mount -t tmpfs -o size=20G tmpfs $folder
done
mount --bind "$TREE/usr/lib/modules" /usr/lib/modules
mount -t 9p -o trans=virtio,msize=512000 log /var/log
mkdir -p /run/{lock,openvswitch,ovn} /var/lib/nova/instances /var/log/libvirt

hostname "$HOST"
echo "127.0.0.1 $HOST localhost" >/etc/hosts
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
modprobe -a virtio_net igb vfio-pci vfio_iommu_type1 tun openvswitch pktgen
number=0
for name in management uplink ens2 ens3; do
    ip link set eth$((number++)) name $name
done
for pf in ens2 ens3; do
    # The emulated card hangs for a while if it gets VFs while its link is up.
    echo 2 >/sys/class/net/$pf/device/sriov_numvfs
done
ip address add 203.0.113.102/30 dev management
for name in lo management uplink ens2 ens3; do
    ip link set $name up
done
for port in $PORTS; do
    socat "TCP-LISTEN:$port,bind=127.0.0.1,fork,nodelay,backlog=128" \
        "TCP:203.0.113.101:$port,nodelay" &
done

cp "$LIBVIRT_CONFIG/qemu.conf" /etc/libvirt/
printf 'auth_unix_ro="none"\nauth_unix_rw="none"\nhost_uuid="%s"\n' "$UUID" \
    >/etc/libvirt/libvirtd.conf
echo 'libvirt-qemu:x:64055:64055::/:' >>/etc/passwd
printf 'kvm:x:64054:\nlibvirt-qemu:x:64055:\n' >>/etc/group
virtlogd --daemon
libvirtd --daemon

ovsdb-tool create /run/switch.db "$SWITCH_SCHEMA"
daemon=(--detach --pidfile -vsyslog:off)
ovsdb-server /run/switch.db --remote=punix:/run/openvswitch/db.sock \
    "${daemon[@]}"
ovs-vsctl --no-wait init -- set Open_vSwitch . \
    external_ids:{system-id="$UUID",hostname="$HOST"} \
    external_ids:ovn-{encap-type=geneve,encap-ip=203.0.113.102} \
    external_ids:ovn-remote=tcp:127.0.0.1:6642 \
    external_ids:ovn-bridge-mappings=physnet0:br-physnet0
ovs-vswitchd "${daemon[@]}" --log-file=/var/log/ovs-vswitchd.log
ovs-vsctl add-br br-physnet0 -- add-port br-physnet0 uplink -- \
    set Interface uplink external_ids:ovn-egress-iface=true
ovn-controller unix:/run/openvswitch/db.sock "${daemon[@]}" \
    --log-file=/var/log/ovn-controller.log

# The tests run their commands through this, which only the rig can reach.
socat -t 600 TCP-LISTEN:23,bind=203.0.113.102,fork EXEC:bash,stderr &
wait
