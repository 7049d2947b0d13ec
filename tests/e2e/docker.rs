//! `--docker` in containers, with the real engine, buildx and Compose. `microvm.rs` has VMs.

use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::bed::{Bed, Turn, eventually, fixture, sealed};

/// Makes the image `base` from the sandbox's own programs, and takes it through a registry.
const BASE_IMAGE: &str = "mkdir -p /base/{bin,old,tmp}; cp /bin/busybox /usr/bin/curl /base/bin
    ldd /usr/bin/curl | grep -o '/[^ ]*' | xargs cp --parents -t /base
    chroot /base /bin/busybox --install -s /bin; touch /base/old/file
    tar -C /base -c . | docker import - $BASE; rm -r /base
    docker push -q $BASE; docker rmi $BASE; docker pull -q $BASE; docker tag $BASE base";

/// Its layer has a whiteout, an opaque folder and another owner.
const APP_IMAGE: &str = "docker build -t app - <<'END'
FROM base
RUN --mount=type=cache,target=/cache <<EOF
set -e
rm -r /bin/vi /old; mkdir /old; touch /old/new /cache/hit; chown 7:8 /old/new
curl -fsS https://a.test > /fetched
EOF
END";

const LOOK_AT_APP: &str =
    "docker run --rm app sh -c 'stat -c \"%n %u:%g\" /old/*; ls /bin | grep -cx vi; cat /fetched'";
const APP: &str = "/old/new 7:8\n0\nhello from a.test";

/// Starts a session whose setup builds the images. The proxy decrypts all TLS, so a container
/// reaches a.test only if it trusts the proxy's authority.
fn start_session(bed: &mut Bed) -> Turn {
    bed.up(&["--allow-private", "127.0.0.1/32", "--warm", "0"]);
    bed.write("docker.tar", "");
    rustix::mount::mount_bind(fixture("docker.tar"), bed.scratch.join("docker.tar")).unwrap();
    bed.berth("image import default docker.tar").ok();
    let registry = json!({
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": "127.0.0.1:5000", "tls": {"certificate": "server.crt", "key": "server.key"}},
    });
    bed.write("registry.yml", registry.to_string());
    let mut serve = bed.program_as(0, fixture("docker-registry"));
    serve.args(["serve", "registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut registry = serve.spawn().unwrap();
    eventually("the registry", || TcpStream::connect("127.0.0.1:5000").ok());

    let flags = "--docker --network custom --allow a.test,a.test:5000 --inspect all --env \
                 BASE=a.test:5000/base";
    bed.environment(flags, &format!("{BASE_IMAGE}\n{APP_IMAGE}"));
    let session = bed.shell("-e e", LOOK_AT_APP);
    assert_eq!(session.ok(), APP);
    registry.kill().and_then(|()| registry.wait()).unwrap();
    session
}

/// A container gets its limit, and the sandbox cannot raise its own.
fn check_limits(bed: &Bed, session: &Turn) {
    let script = "cd /sys/fs/cgroup; own=$(ls memory.max memory/memory.limit_in_bytes 2>&- || true)
        (echo 999G > $own) 2>&1 | grep -c 'Permission denied' || true
        id=$(docker run -d -m 64m base sleep 999); cat $(dirname $own)/$id/$(basename $own)
        docker rm -f $id >/dev/null";
    assert_eq!(bed.send(session, script).ok(), "1\n67108864");
}

#[test]
fn containers_use_the_proxy_and_their_data_outlives_a_suspension_and_a_fork() {
    sealed(|bed| {
        let session = start_session(bed);
        check_limits(bed, &session);
        let compose = "cat > compose.yaml <<'END'
services:
  web:
    image: app
    command: httpd -f -h /data
    init: true
    restart: always
    ports: ['8080:80']
    volumes: ['data:/data']
volumes: {data: {}}
END
            docker compose up -d &>log || { cat log; exit 1; }
            docker compose exec -T web sh -c 'curl -fsS https://a.test > /data/page; rm /bin/ed
                echo own > /own; curl -s -o /dev/null -w %{http_code} http://b.test; echo'
            docker run --rm --privileged --network workspace_default base curl -fsS --retry 30 \
                --retry-all-errors http://web/page 2>/dev/null";
        assert_eq!(bed.send(&session, compose).ok(), "403\nhello from a.test");

        // The fork starts from a checkpoint that was taken while the container ran.
        let fork = bed.fork(&session.session_id, "");
        bed.suspend(&session.session_id);
        let look = format!(
            "curl -fsS --retry 30 --retry-all-errors localhost:8080/page 2>/dev/null
            docker compose exec -T web sh -c 'cat /own; ls /bin | grep -cxE \"ed|vi\" || true'
            {LOOK_AT_APP}"
        );
        let expected = format!("hello from a.test\nown\n0\n{APP}");
        assert_eq!(bed.turn(&format!("send {fork}"), &look).ok(), expected);
        assert_eq!(bed.send(&session, &look).ok(), expected);
        assert_eq!(bed.events(&session.session_id, "notice"), [] as [Value; 0]);

        // A stored layer can be built on, saved and deleted, and so can the build cache.
        let rebuild = "printf 'FROM app\nRUN --mount=type=cache,target=/cache cp /cache/hit /hit' |
                docker build -qt next - >/dev/null
            docker save next > next.tar; docker compose down &>log; docker system prune -af >log
            docker load -qi next.tar; docker run --rm next ls /hit /old";
        assert_eq!(
            bed.send(&session, rebuild).ok(),
            "Loaded image: next:latest\n/hit\n\n/old:\nnew"
        );
        bed.suspend(&session.session_id);
        let left = "docker images --format {{.Repository}}; ls /.berth-docker | wc -l";
        assert_eq!(bed.send(&session, left).ok(), "next\n3");

        bed.write("empty.sh", "");
        bed.berth("env update e --docker=false --setup-script empty.sh").ok();
        let confined = bed.shell("-e e", "unshare --mount true");
        assert!(confined.output.contains("Operation not permitted"), "{confined:?}");
    });
}

#[test]
fn an_ordinary_user_runs_it_too_and_a_failure_names_its_cause() {
    sealed(|bed| {
        bed.become_ordinary_user(true);
        let report = bed.berth("doctor").ok();
        assert!(report.contains("--docker can run Docker"), "{report}");
        let session = start_session(bed);
        check_limits(bed, &session);

        bed.send(&session, "mkdir -p /etc/docker; echo '{' > /etc/docker/daemon.json").ok();
        bed.suspend(&session.session_id);
        bed.send(&session, "rm /etc/docker/daemon.json").ok();
        bed.await_notice(&session.session_id, "/etc/docker/daemon.json");
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, LOOK_AT_APP).ok(), APP);
    });
}
