#!/bin/sh
# Start Mosquitto. With LOSSYLOOP_PASSWORD, only the user `lossyloop` can connect.
# Without it, only the host and the stack's containers can.
# LOSSYLOOP_LISTEN is the host's address that the port is published on.
set -eu
umask 077
cd /tmp

cat > mosquitto.conf <<END
listener 1883
set_tcp_nodelay true
persistence false
max_packet_size 8388608
# Otherwise each health check would add three lines to the log.
connection_messages false
END
rm -f passwords mosquitto_sub mosquitto_pub hosts.deny

if [ -n "${LOSSYLOOP_PASSWORD:-}" ]; then
    # Mosquitto's tools would read these as the end of the password.
    case $LOSSYLOOP_PASSWORD in *[[:space:]:]*)
        echo "error: LOSSYLOOP_PASSWORD must not contain whitespace or a colon" >&2
        exit 2
    esac
    # printf is built into the shell, so the password is in no process's arguments.
    printf 'lossyloop:%s\n' "$LOSSYLOOP_PASSWORD" > passwords
    mosquitto_passwd -U passwords
    printf 'allow_anonymous false\npassword_file /tmp/passwords\n' >> mosquitto.conf
    # The clients' default options, for the health check and for `docker compose exec broker mosquitto_sub`.
    printf -- '-u lossyloop\n-P %s\n' "$LOSSYLOOP_PASSWORD" | tee mosquitto_sub > mosquitto_pub
elif [ "${LOSSYLOOP_LISTEN:-}" = 127.0.0.1 ]; then
    # Mosquitto has no address filter of its own. Debian's uses TCP wrappers, whose rules link to this file.
    if ! ldd /usr/sbin/mosquitto | grep -q libwrap; then
        echo "error: this Mosquitto lacks libwrap, so it cannot refuse remote clients; set LOSSYLOOP_PASSWORD" >&2
        exit 2
    fi
    networks=$(list-local-networks)
    echo "ALL: ALL EXCEPT 127.0.0.1 $(echo "$networks" | tr '\n' ' ')" > hosts.deny
    printf 'socket_domain ipv4\nallow_anonymous true\n' >> mosquitto.conf
else
    echo "error: a broker that listens on ${LOSSYLOOP_LISTEN:-the network} needs a password; set LOSSYLOOP_PASSWORD" >&2
    exit 2
fi
exec /usr/sbin/mosquitto -c mosquitto.conf
