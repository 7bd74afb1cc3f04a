#!/bin/sh
# Prints what decides whether a host can work. It changes nothing, and needs neither Python nor root.
if [ "$(id -u)" = 0 ]; then sudo=; else sudo="sudo -n"; fi
PATH=$PATH:/usr/sbin:/sbin
$sudo true 2>/dev/null && echo root=yes
echo "python=$(python3 -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)"
echo "machine=$(uname -sm)"
[ -d /run/systemd/system ] && echo systemd=yes
echo "addresses=$(ip -o -4 address show | sed 's|.* inet \([0-9.]*\).*|\1|' | tr '\n' ' ')"
echo "owner=$($sudo cat /etc/sternpost/owner 2>/dev/null)"
echo "agent=$(readlink /opt/sternpost/agent/current)"
$sudo test -e /etc/kubernetes/kubelet.conf 2>/dev/null && echo kubernetes=yes
systemctl is-active --quiet etcd.service 2>/dev/null && echo etcd=yes
exit 0
