#!/usr/bin/env bash
# Packs this machine's binaries into a Debian package, and prints its path.
# DPKG_DEB_COMPRESSOR_TYPE=none makes it quick.
set -euo pipefail

if [ $# != 2 ]; then
    echo "usage: $0 BIN_DIR OUT_DIR, such as $0 target/dist target/debian" >&2
    exit 2
fi
bin=$(realpath "$1")
out=$(realpath -m "$2")
cd "$(dirname "$(realpath "$0")")/.."
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

# put FOLDER FILE...
put() {
    install -D -m 644 -t "$root/$1" "${@:2}"
}

install -D -s -t "$root/usr/bin" "$bin/simuscale" "$bin/simuscale-agent"
put usr/lib/systemd/system systemd/*.service
put usr/share/polkit-1/rules.d systemd/60-simuscale.rules
install -D -m 644 systemd/sysusers.conf "$root/usr/lib/sysusers.d/simuscale.conf"
put etc/simuscale configs/autoscaler.toml configs/coordinator.toml systemd/replica.env
install -m 644 configs/edge-node.toml "$root/etc/simuscale/agent.toml"
put usr/share/simuscale/nats configs/nats/*.conf
install configs/nats/new-site.sh "$root/usr/share/simuscale/nats"
put usr/share/doc/simuscale docs/*.md LICENSE-*
cat LICENSE-MIT - >"$root/usr/share/doc/simuscale/copyright" <<END

At your option, the Apache License 2.0 applies instead; see LICENSE-APACHE.
END
for completion in bash:bash-completion/completions/simuscale zsh:zsh/vendor-completions/_simuscale \
    fish:fish/vendor_completions.d/simuscale.fish; do
    "$bin/simuscale" completions "${completion%:*}" | install -D -m 644 /dev/stdin "$root/usr/share/${completion#*:}"
done

# dpkg-shlibdeps wants to run in a source package.
mkdir "$work/debian"
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/* 2>/dev/null | cut -d= -f2-)
version=$("$bin/simuscale" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)

install -D -t "$root/DEBIAN" systemd/debian/*
find "$root/etc" -type f -printf '/etc/%P\n' | sort >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<END
Package: simuscale
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-SimuScale} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries:+$libraries, }systemd, procps
Recommends: dbus, polkitd (>= 121), tzdata
Suggests: nats-server (>= 2.10), openssl
Section: admin
Priority: optional
Description: autoscaler that keeps a latency objective with the fewest replicas
 The agent, the autoscaler and the coordinator, with their systemd units.
END

mkdir -p "$out"
package=$out/simuscale_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
