#!/usr/bin/env bash
# Makes a folder for the hub and one for each cluster's leaf, with configuration, certificates and
# passwords. The clusters must be those that hub.conf names.
set -euo pipefail

if [ $# -lt 3 ]; then
    echo "usage: $0 NEW_FOLDER hub=HOST CLUSTER=HOST..." >&2
    exit 2
fi
here=$(dirname "$(realpath "$0")")
out=$1
shift

declare -A hosts
for site in "$@"; do
    if ! [[ $site =~ ^([a-z0-9][a-z0-9_-]*)=([A-Za-z0-9.-]+)$ ]]; then
        echo "$site: give NAME=HOST, with a host name or an IPv4 address" >&2
        exit 2
    fi
    hosts[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]}
done
wanted=$({ echo hub; sed -En 's/.*user: ([^,]+),.*LEAFNODE.*/\1/p' "$here/hub.conf"; } | sort | xargs)
if [ "$wanted" != "$(printf '%s\n' "${!hosts[@]}" | sort | xargs)" ]; then
    echo "give a host for each of: $wanted; for other clusters, edit the users in $here/hub.conf" >&2
    exit 2
fi

umask 077
mkdir "$out"
cd "$out"

new_certificate() {
    local said
    said=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@" 2>&1) || {
        echo "$said" >&2
        return 1
    }
}

# Adds a user's password to a server's folder.
new_password() {
    openssl rand -hex 24 >"$1/$2.password"
    echo "PASSWORD_$2: \"$(cat "$1/$2.password")\"" >>"$1/site.conf"
}

new_certificate -days 3650 -subj "/CN=SimuScale bus" -keyout ca.key -out ca.crt
for name in "${!hosts[@]}"; do
    host=${hosts[$name]}
    mkdir "$name"
    cp ca.crt "$name"
    if [[ $host =~ ^[0-9.]+$ ]]; then kind=IP; else kind=DNS; fi
    new_certificate -days 825 -subj "/CN=$name" -keyout "$name/server.key" -out "$name/server.crt" \
        -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext "subjectAltName=$kind:$host"
    echo "SITE_HOST: \"$host\"" >"$name/site.conf"
done

cp "$here/hub.conf" hub/nats.conf
new_password hub coordinator
new_password hub operator
for name in "${!hosts[@]}"; do
    [ "$name" != hub ] || continue
    cp "$here/leaf.conf" "$name/nats.conf"
    new_password hub "$name"
    new_password "$name" agent
    new_password "$name" autoscaler
    cat >>"$name/site.conf" <<END
SITE_NAME: "$name"
HUB_URL: "tls://$name:$(cat "hub/$name.password")@${hosts[hub]}:7422"
END
    rm "hub/$name.password"
done
echo "Copy each folder in $out to its host, and keep ca.key to yourself."
