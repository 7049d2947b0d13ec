#!/bin/bash
# The user data of a runner's instance. berth defines `order` and `arguments` above this comment.
# The order's token registers only one runner.
set -u

# The instance terminates when this script exits, for any reason.
trap 'shutdown -h now' EXIT

if [[ -f /etc/berth/runner.env ]]; then
    set -a
    # shellcheck source=/dev/null
    source /etc/berth/runner.env
    set +a
fi
export HOME=${HOME:-/root} PATH=$PATH:/usr/local/bin

SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET=${order:?} berth "${arguments[@]:?}" &
runner=$!

imds() {
    curl --silent --fail --max-time 2 --noproxy '*' "${@:2}" \
        "${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest/$1"
}

has_spot_notice() {
    local token
    token=$(imds api/token --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60') &&
        imds meta-data/spot/instance-action --header "X-aws-ec2-metadata-token: $token"
}

# The runner is signalled once, because a second signal would cut its drain short.
{
    until has_spot_notice; do sleep 5; done
    echo " Draining, for that spot notice"
    kill -TERM "$runner"
} &
watcher=$!
wait "$runner"
kill "$watcher" 2>/dev/null
