#!/bin/sh
# Helm 4 drops what a plugin writes to stderr, which has the notes and the reason for a refusal.
# So they go straight to Helm's own stderr, or else to the terminal.
for place in "/proc/$PPID/fd/2" /dev/tty; do
    if (: >> "$place") 2> /dev/null; then
        exec nodekeeper "$@" 2>> "$place"
    fi
done
exec nodekeeper "$@"
