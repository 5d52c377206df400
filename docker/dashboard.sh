#!/bin/sh
# Start the dashboard for the host and the stack's containers. They need no token, and no one else is served.
set -euf

set -- --host 0.0.0.0 --port 8080 --runs /runs --allow-from 127.0.0.1
for network in $(list-local-networks); do
    set -- "$@" --allow-from "$network"
done
exec tini -- lossyloop dashboard "$@"
