//! What replicas share: real PostgreSQL, and a real S3 server.

use std::fs::File;
use std::process::Child;

use rustix::process::{Pid, Signal};

use super::{Bed, ORDINARY_USER, Output, await_value, eventually, fixture, require};

const S3: &str = "http://127.0.0.1:8333";

impl Bed {
    /// Starts `berth server` on PostgreSQL, with its blobs in a folder.
    pub(crate) fn serve_on_postgres(&mut self, flags: &str) {
        self.start_postgres();
        self.sh("openssl rand -hex 32 > key").ok();
        let blobs = format!("--blob-url file://{}/blobs", self.scratch.display());
        let stores = format!(
            "--database-url postgres://berth@127.0.0.1/postgres {blobs} --sealing-key-file key"
        );
        self.serve(format!("{stores} {flags}").trim_end());
    }

    fn start_postgres(&self) {
        require("postgresql");
        self.sh(&format!("install -d -o {ORDINARY_USER} postgres; mkdir -p blobs")).ok();
        self.postgres("initdb --no-sync --auth=trust -E UTF8 -U berth data");
        self.postgres("pg_ctl -D data -l log -o '-k .' start");
    }

    /// Runs one of PostgreSQL's programs.
    pub(crate) fn postgres(&self, line: &str) -> String {
        let script = format!(
            "cd postgres; $(dirname $(ls /usr/lib/postgresql/*/bin/initdb | tail -1))/{line}"
        );
        Output::wait(self.program_as(ORDINARY_USER, "bash").args(["-ec", &script]).spawn().unwrap())
            .ok()
    }
}

pub(crate) struct Stores {
    s3: Child,
}

impl Stores {
    pub(crate) const FLAGS: &str =
        "--database-url postgres://berth@127.0.0.1/postgres --blob-url s3://layers/berth";

    /// berth is given the variables that reach the bucket.
    pub(crate) fn start(bed: &mut Bed) -> Self {
        let login = r#"{"identities": [{"name": "berth", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}]}"#;
        bed.write("s3/login.json", login);
        // It talks to itself through sockets with fixed names in /tmp, which another test's server
        // would share.
        let (mut weed, log) =
            (bed.program("unshare"), File::create(bed.scratch.join("s3.log")).unwrap());
        let private = r#"exec 3<"$0"; mount -t tmpfs tmpfs /tmp && exec /proc/self/fd/3 "$@""#;
        weed.args(["--mount", "sh", "-c", private]).arg(fixture("conda/bin/weed"));
        weed.args(
            "server -dir=s3 -ip=127.0.0.1 -s3 -s3.config=s3/login.json -volume.max=20 \
             -master.volumeSizeLimitMB=512"
                .split(' '),
        );
        let stores =
            Self { s3: weed.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap() };
        bed.start_postgres();

        let put = format!(
            "curl -sf -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u key:secret -H \
             x-amz-content-sha256:UNSIGNED-PAYLOAD {S3}/layers"
        );
        eventually("the bucket", || {
            (bed.sh(&format!("{put} || true; {put}/probe -d x")).status == 0).then_some(())
        });
        let access = [
            ("AWS_ENDPOINT_URL", S3),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ];
        bed.variables.extend(access.map(|(name, value)| (name, value.into())));
        stores
    }

    /// Waits until a request lies unread in a socket of the S3 server, which must be stopped.
    #[track_caller]
    pub(crate) fn await_unread_s3_request(&self, bed: &Bed) {
        // Each line starts with the count of unread bytes.
        let sockets = || bed.sh("ss -Htn state established 'sport = :8333'").ok();
        await_value("a request to S3", sockets, |sockets| {
            sockets.lines().any(|socket| !socket.starts_with("0 "))
        });
    }

    pub(crate) fn signal_s3(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.s3), signal).unwrap();
    }
}
