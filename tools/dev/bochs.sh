#!/bin/bash
# bochs.sh KERNEL [VARIABLE=VALUE...] PROGRAM [ARGUMENT...]
# Runs a program on an emulated processor with AVX-512 and VNNI, which qemu lacks, and returns its
# status. Bochs emulates a whole PC, so this boots the Linux image KERNEL from a CD that also holds
# the program and its libraries. The guest has no network device, and prints on its serial port.
set -euo pipefail
kernel=$(realpath "$1")
shift
settings=()
while [[ $1 == *=* ]]; do
  settings+=("$1")
  shift
done
program=$(realpath "$1")
shift

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mkdir -p root/{proc,sys,tmp} cd
ldd "$program" | grep -oP '/\S+(?= \(0x)' | sort -u |
  xargs cp --dereference --parents --target-directory=root
cp /bin/busybox root
cp "$program" root/program
# stty waits until the serial port has sent everything.
cat >root/init <<EOT
#!/busybox sh
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox env ${settings[*]@Q} /program ${*@Q}
echo "exit status \$?"
/busybox stty sane
/busybox poweroff -f
EOT
chmod +x root/init
(cd root && find . | cpio --quiet -o -H newc) >cd/initrd

# Linux rejects the sizes that Bochs 2.7 reports for compacted XSAVE areas and protection keys, and
# would then turn AVX off. Its string copies fail with FSRM but no ERMS. The rest shortens the boot.
echo "default linux initrd=initrd console=ttyS0,115200 loglevel=0 panic=-1" \
  "clearcpuid=xsaves,xsavec,pku,fsrm mitigations=off cryptomgr.notests nokaslr" >cd/isolinux.cfg
cp "$kernel" cd/linux
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd
genisoimage -quiet -o cd.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table cd

cat >bochsrc <<EOT
display_library: term
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
cpu: model=corei7_icelake_u, ips=200000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
info: action=ignore
EOT
# Debian's Bochs starts in its debugger, and reports even a shutdown as a failure.
touch serial
printf 'continue\nquit\n' | TERM=dumb timeout --signal=KILL 1800 bochs -f bochsrc >log 2>&1 || true

tr -d '\r' <serial >output
grep -av '^exit status ' output || true
status=$(sed -n 's/^exit status //p' output)
[[ $status ]] || tail -n 20 log >&2
exit "${status:-1}"
