#!/bin/sh
# Make the Secret kdask-tls. Arguments, such as --namespace, go to kubectl.
set -eu

key_directory=$(mktemp -d)
trap 'rm -rf "$key_directory"' EXIT

# The certificate is its own authority, so only holders of this key can join the cluster.
openssl ecparam -name prime256v1 -genkey -noout -out "$key_directory/tls.key"
openssl req -x509 -new -days 365 -subj /CN=kdask -key "$key_directory/tls.key" -out "$key_directory/tls.crt"
kubectl create secret tls kdask-tls --cert "$key_directory/tls.crt" --key "$key_directory/tls.key" "$@"
