#!/bin/bash
# Kubernetes' tests expect the messages of busybox's shell, and that it passes on variables such as `a-b`.
# Debian's busybox drops those, so bash stands in when there are any.
while IFS='=' read -r -d '' name _; do
    [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || exec -a "$0" /bin/bash "$@"
done </proc/self/environ
exec -a "$0" /bin/busybox "$@"
