#!/bin/bash
# Fills the current folder with what a microVM boots: vmlinuz, initrd and modules.erofs.
# They are made from Debian's cloud kernel and BusyBox, which come from this host's apt sources. Nothing is installed.
set -euo pipefail
export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "$1" >&2
    exit 1
}

command -v mkfs.erofs >/dev/null || fail "mkfs.erofs is not installed. On Debian: sudo apt-get install erofs-utils"
package=$(apt-cache depends linux-image-cloud-amd64 2>/dev/null | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p') || true
[[ -n $package ]] || fail "apt does not know linux-image-cloud-amd64. On Debian, run: sudo apt-get update
Elsewhere, run this on a Debian machine and copy the folder."

apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" busybox-static
for archive in ./*.deb; do dpkg-deb --extract "$archive" tree; done
busybox=$(find "$PWD/tree" -type f -path '*/bin/busybox')
[[ -d tree/lib/modules ]] || ln -s usr/lib tree/lib
release=$(ls tree/lib/modules)
modules=tree/lib/modules/$release
"$busybox" depmod -b tree "$release"
cp tree/boot/vmlinuz-* vmlinuz
mkfs.erofs --quiet --all-root modules.erofs tree/lib/modules/ >/dev/null

# The initrd has only the modules that reach the first disk. A kernel may have some of them built in.
mkdir -p initrd.d/{.berth,bin,dev,sbin,"lib/modules/$release"}
grep -E '^[^:]*/(virtio_(mmio|blk|console|net)|virtio-rng|erofs|overlay|ext4)\.ko[^:]*:' "$modules/modules.dep" |
    tr -s ': ' '\n' | sort -u | (cd "$modules" && xargs cp --parents -t "$OLDPWD/initrd.d/lib/modules/$release")
"$busybox" depmod -b initrd.d "$release"
names=$(find initrd.d -name '*.ko*' -printf '%f\n' | cut -d. -f1 | sort | xargs)
cp "$busybox" initrd.d/bin/
ln -s busybox initrd.d/bin/sh
ln -s ../bin/busybox initrd.d/sbin/modprobe
cat >initrd.d/init <<END
#!/bin/sh -e
busybox mount -t devtmpfs dev /dev
exec </dev/console >/dev/console 2>&1
modprobe -a $names
busybox mount -t erofs -o ro /dev/vda1 /.berth
exec sh /.berth/start __vm
END
chmod -R u=rwx,go=rx initrd.d
(cd initrd.d && find . | "$busybox" cpio -o -H newc -R 0:0 2>/dev/null) >initrd
chmod 644 vmlinuz initrd modules.erofs
echo "$release"
