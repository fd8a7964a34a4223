#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: runs /steps/setup, then /steps/N from the N on the kernel's command
# line. Marks in the kernel's log (first serial port) and in the steps' output (second) tell the
# host which step each line belongs to.

/bin/busybox mkdir -p /dev /proc /sys /tmp /run /sbin /usr/bin /usr/sbin
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
stty -F /dev/ttyS1 raw
# A warning too may mean that memory is damaged, so later tests get a new guest.
echo 1 >/proc/sys/kernel/panic_on_warn
ulimit -l unlimited

step() {
    echo "<2>@@ begin $1" >/dev/kmsg
    printf '\n@@ begin %s\n' "$1" >/dev/ttyS1
    sh -e "/steps/$1" </dev/null >/dev/ttyS1 2>&1
    status=$?
    # Changing the port's settings waits until its output has left.
    stty -F /dev/ttyS1 raw
    echo "<2>@@ end $1 $status" >/dev/kmsg
    return $status
}

if step setup; then
    next=${first_step:?}
    while [ -e "/steps/$next" ]; do
        step "$next"
        next=$((next + 1))
    done
fi
reboot -f
