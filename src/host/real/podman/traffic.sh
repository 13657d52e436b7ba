#!/bin/sh
# Wires a stand-in to its holder, all inside the holder's network namespace. HOLDER and STAND_IN are process IDs.
#
#   link HOLDER STAND_IN HOLDER_HOSTS_FILE STAND_IN_HOSTS_FILE ITS_NAMES
#   steer HOLDER | release HOLDER | unlink HOLDER
set -eu
PATH=$PATH:/usr/sbin:/sbin
verb=$1 holder=$2
link=stand-in table="inet container_manage"
near4=169.254.77.1 far4=169.254.77.2 near6=fd63:6d73:7469::1 far6=fd63:6d73:7469::2

in_holder() { nsenter --net --target "$holder" "$@"; }

# "own" is for rootless Podman's port forwarder, and leaves a healthcheck of 127.0.0.1 with the service.
# "outgoing" lets the stand-in out under the service's addresses, and "forward" keeps its networks apart.
# The kernel remembers the connections of an earlier update, and would take a later one from the same port for one
# of those. So each update tracks its connections in a zone of its own.
add_table() {
    zone=$((stand_in % 65535 + 1))
    in_holder nft -f - <<EOF
table $table
delete table $table
table $table {
    chain steer { }
    chain zone_in { type filter hook prerouting priority raw; ct zone set $zone; }
    chain zone_out { type filter hook output priority raw; ct zone set $zone; }
    chain incoming { type nat hook prerouting priority -100; fib daddr type local jump steer; }
    chain own {
        type nat hook output priority -100; ip daddr 127.0.0.0/8 return; ip6 daddr ::1 return
        fib daddr type local jump steer
    }
    chain outgoing { type nat hook postrouting priority 100; ip saddr $far4 masquerade; ip6 saddr $far6 masquerade; }
    chain forward { type filter hook forward priority 0; iifname != "$link" oifname != "$link" drop; }
}
EOF
}

# The service's second start must answer its own healthcheck, also one that asks for it by name. Only a socket's cgroup
# tells the service from the port forwarder: containers are in a slice, and the forwarder stays with the holder's conmon.
# A node without cgroups v2 cannot tell them apart.
spare_own_probes() {
    slice=$(sed -n 's|^0::/\([^"]*\)/libpod-.*|\1|p' "/proc/$stand_in/cgroup")
    conmon=$(awk '/^PPid:/ { print $2 }' "/proc/$holder/status")
    if [ -n "$slice" ] && ! grep -qF "0::/$slice/" "/proc/$conmon/cgroup"; then
        level=$(echo "$slice" | awk -F/ '{ print NF }')
        in_holder nft "insert rule $table own socket cgroupv2 level $level \"$slice\" return" || true
    fi
}

# An interface that heeds router advertisements would lose its routes once it forwards, unless it says 2.
set_forwarding() {
    in_holder sh -ec "cd /proc/sys/net; echo $1 >ipv4/ip_forward; cd ipv6/conf 2>/dev/null || exit 0
        for it in */accept_ra; do [ \$(cat \$it) != 1 ] || echo 2 >\$it; done; echo $1 >all/forwarding"
}

remove_link() {
    in_holder ip -force -batch - 2>/dev/null <<EOF || true
link delete $link
route delete local $far4 dev lo table local metric 2
route delete local $far6 dev lo table local metric 2
EOF
}

# join NEAR FAR PREFIX [FLAG]. A stand-in that dies takes the link and its route along. The second route then
# makes its address the holder's own, so that the service gets what is still steered.
join() {
    in_holder ip -batch - <<EOF
address add $1/$3 dev $link ${4:-}
route add $2 dev $link table local metric 1
route add local $2 dev lo table local metric 2
EOF
    nsenter --net --target "$stand_in" ip -batch - <<EOF
address add $2/$3 dev eth0 ${4:-}
route add default via $1
EOF
}

case $verb in
link)
    stand_in=$3
    remove_link
    add_table
    spare_own_probes
    set_forwarding 1
    in_holder ip link add "$link" up type veth peer name eth0 netns "$stand_in"
    nsenter --net --target "$stand_in" ip link set eth0 up
    join $near4 $far4 30
    if [ -n "$(in_holder ip -6 address show scope global)" ]; then
        # The kernel's own link-local address is tentative for a second or two, and no neighbour is found meanwhile.
        in_holder ip address add fe80::1/64 dev "$link" nodad
        join $near6 $far6 64 nodad
    fi
    if [ -n "$4" ] && [ -n "$5" ]; then
        # A healthcheck that asks for the service by name must reach the stand-in itself.
        awk -v own="$far4 $6" 'BEGIN { print own } !index(own " ", " " $2 " ")' "$4" >"$5"
    fi
    ;;
steer)
    # Only a SYN: a connection from before the table would otherwise count as new.
    new="tcp flags & (syn | ack) == syn"
    in_holder nft "flush chain $table steer
        add rule $table steer meta nfproto ipv4 $new dnat ip to $far4
        add rule $table steer ip6 daddr != fe80::/10 $new dnat ip6 to $far6"
    ;;
release) in_holder nft "add table $table; add chain $table steer; flush chain $table steer" ;;
unlink)
    remove_link
    set_forwarding 0
    in_holder nft "add table $table; delete table $table"
    ;;
esac
