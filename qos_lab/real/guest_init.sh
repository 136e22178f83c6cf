#!/bin/busybox sh
# SPDX-License-Identifier: Apache-2.0
# The whole system of the real lab's guest. It runs from memory.

if [ "$1" = bound ]; then
    # udhcpc calls this script back with the lease.
    exec ip address add "$ip/$mask" dev "$interface"
elif [ $$ != 1 ]; then
    exit
fi

/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
for module in button evdev failover net_failover; do
    insmod "/modules/$module.ko"
done
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
# The userspace datapath does not finish offloaded work.
insmod /modules/virtio_net.ko csum=0 gso=0
ip link set lo up

configure_new_nics() {
    for nic in /sys/class/net/eth*; do
        [ -e "$nic" ] && read -r index <"$nic/ifindex" || continue
        [ ! -e "/tmp/nic-$index" ] || continue
        # A new NIC may not be ready yet, so the next pass tries again.
        ip link set "${nic##*/}" up || continue
        : >"/tmp/nic-$index"
        udhcpc -i "${nic##*/}" -s /init -t 30 -T 1 -n -q >/dev/null 2>&1 &
    done
}
while true; do
    configure_new_nics
    sleep 1
done &

# Nobody types here, so any input is the power button, which a stop presses.
for device in /dev/input/event*; do
    (head -c 24 "$device" >/dev/null && poweroff -f) &
done

# A rescue names other consoles to the kernel, so this one is opened by name.
exec </dev/ttyS0 >/dev/ttyS0 2>&1
echo 'The guest has booted.'
stty -echo
while true; do
    PS1= setsid -c sh
done
