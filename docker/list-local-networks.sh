#!/bin/sh
# Print the IPv4 networks of this container's own interfaces, one ADDRESS/MASK per line.
# The stack's containers connect from these, and so does the host, through the network's gateway.
# Before Engine 28, a host on the LAN can reach a port published on 127.0.0.1, but it keeps its own address.
set -eu

# The kernel prints an address as a little-endian hexadecimal number.
format_address() {
    printf '%d.%d.%d.%d' $((0x$1 & 255)) $((0x$1 >> 8 & 255)) $((0x$1 >> 16 & 255)) $((0x$1 >> 24))
}

while read -r _ destination gateway _ _ _ _ mask _; do
    if [ "$gateway" = 00000000 ] && [ "$mask" != 00000000 ]; then
        echo "$(format_address "$destination")/$(format_address "$mask")"
    fi
done < /proc/net/route

# Docker Desktop's virtual machine forwards the host's connections from a private network of its own.
case $(uname -r) in *linuxkit*) echo 192.168.65.0/255.255.255.0 ;; esac
