#!/usr/bin/env bash
# Runs an environment's Python on an emulated Skylake-X, for machines that have no AVX-512.
# qemu lacks those instructions, so this boots Linux in Bochs, with a copy of the environment and
# of tests/. From Debian it needs bochs, bochs-term, seabios, vgabios, isolinux, syslinux-common,
# xorriso, cpio and busybox-static.
#
# Usage: on_avx512.sh KERNEL_IMAGE VENV PYTHON_ARGUMENT...
set -euo pipefail
kernel=$1 venv=$(realpath "$2")
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{root/{proc,dev,tmp},disc}

stdlib=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
{
    printf '%s\n' "$venv" "$stdlib" /bin/busybox /etc/ld.so.cache
    find "$venv" "$stdlib/lib-dynload" -name '*.so' -exec ldd "$venv/bin/python" {} + |
        grep -oP '\s\K/\S+(?= \()' | grep -v "^$venv" | sort -u
} | cut -c 2- |
    tar -chC / --exclude={test,'config-*','*.opt-?.pyc',"${stdlib#/}/site-packages","${venv#/}/lib64"} \
        -T - | tar -xC "$work/root"
cp -rp tests pyproject.toml "$work/root"
cat >"$work/root/init" <<EOF
#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox mount -t devtmpfs dev /dev
$venv/bin/python -c 'import fusedloss; fusedloss.show_config()' && $venv/bin/python ${@@Q}
echo "exit status \$?"
/bin/busybox sleep 1
/bin/busybox poweroff -f
EOF
chmod +x "$work/root/init"

(cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/disc/initrd"
cp "$kernel" "$work/disc/linux"
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/disc"
# These options keep Linux off the parts of a PC that it does not need, or that Bochs may get wrong.
echo "default linux initrd=initrd console=ttyS0,115200 quiet mitigations=off cryptomgr.notests" \
    "noapic no_timer_check clearcpuid=xsaves,xsavec" >"$work/disc/isolinux.cfg"
xorrisofs -quiet -o "$work/disc.iso" -b isolinux.bin -no-emul-boot -boot-info-table "$work/disc"

cd "$work"
cat >bochsrc <<EOF
cpu: model=corei7_skylake_x, ips=50000000
memory: guest=1536, host=1536
ata0-master: type=cdrom, path=disc.iso, status=inserted
romimage: file=/usr/share/seabios/bios.bin
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
speaker: enabled=0
sound: driver=dummy
log: bochs.log
error: action=ignore
EOF
touch console
echo continue >commands
TERM=xterm bochs -f bochsrc -rc commands </dev/null >screen 2>&1 &
tail -f --pid $! console
grep -q "instruction set: avx512" console && grep -q "exit status 0" console
