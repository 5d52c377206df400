#!/bin/sh
# participant plant|channel|controller|recorder
# All participants of a run need the same scenario, so this script builds the arguments for each.
# tini forwards signals. Docker's `init` would keep running as root in the recorder's container.
set -euf
role=$1

set -- "${LOSSYLOOP_SCENARIO:-demo}" --again
for setting in ${LOSSYLOOP_CONTROLLER:+controller.kind=$LOSSYLOOP_CONTROLLER} ${LOSSYLOOP_SET:-}; do
    set -- "$@" --set "$setting"
done

case $role in
    plant) exec tini -- lossyloop node plant "$@" --wait-for-recorder ;;
    channel | controller) exec tini -- lossyloop node "$role" "$@" ;;
esac

# Only the demo's runs are pruned. Those of a run id or a scenario that the user named are kept.
if [ "${LOSSYLOOP_SCENARIO:-demo}" = demo ] && [ -z "${LOSSYLOOP_HAS_USER_RUN_ID:-}" ]; then
    set -- "$@" --max-megabytes "$LOSSYLOOP_DEMO_MEGABYTES"
fi

# The recorder starts as root only to become the user who owns /runs on the host.
owner=$(stat -c %u:%g /runs)
if [ "${owner%:*}" = 0 ]; then
    # Docker creates a missing directory as root. Transfer it to the owner of the scenarios.
    owner=$(stat -c %u:%g /files)
    [ -n "$(ls -A /runs)" ] || chown "$owner" /runs
fi
# Under rootless Docker, uid 0 maps to the host user. If it maps to the host's root, use an unprivileged uid.
if [ "${owner%:*}" = 0 ] && grep -Eq '^ *0 +0 ' /proc/self/uid_map; then
    owner=$(id -u lossyloop):$(id -g lossyloop)
fi
capabilities=-all
[ "$(stat -c %u /runs)" = "${owner%:*}" ] || capabilities=-all,+dac_override

exec setpriv --reuid "${owner%:*}" --regid "${owner#*:}" --clear-groups \
    --inh-caps "$capabilities" --ambient-caps "$capabilities" tini -- lossyloop record "$@" --under /runs
