//! What getting into a session does to it, and the ways there: through proxies, and between
//! replicas. `tunnel` has the streams themselves.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::bed::{
    Bed, GATE, MODEL_KEY, Nginx, Output, Remote, Turn, await_value, eventually, sealed, with_berth,
    with_pool,
};

fn exec(bed: &Bed, id: &str, script: &str) -> Output {
    Output::wait(bed.command(&format!("exec {id} -- bash -c"), &[script]).spawn().unwrap())
}

/// `berth exec -i … cat`, which echoes each line.
pub(crate) struct Echo(Child);

impl Echo {
    /// Returns when the stream is open.
    pub(crate) fn start(mut command: Command) -> Self {
        let mut echo = Self(command.stdin(Stdio::piped()).spawn().unwrap());
        echo.type_line();
        echo
    }

    fn type_line(&mut self) {
        let mut line = String::new();
        self.0.stdin.as_mut().unwrap().write_all(b"typed\n").unwrap();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "typed\n");
    }

    /// Waits for the command to end, with its stdin still open.
    #[track_caller]
    pub(crate) fn expect_cut(mut self, cause: &str) {
        let _stdin = self.0.stdin.take();
        Output::wait(self.0).fails_with(cause);
    }
}

#[test]
fn what_a_person_changes_is_the_sessions_work_and_the_agent_is_told_once() {
    sealed(|bed| {
        bed.start(&["--claude-bin", "claude"]);
        bed.berth_with_input("model connect", MODEL_KEY).ok();
        let remote = Remote::connected(bed, "git.test");
        let session = bed.turn(&format!("run --repo {}", remote.url), "one");
        let id = &session.session_id;
        let notices_after = |prompt| {
            bed.send(&session, prompt).ok();
            let requests = bed.web().requests("api.anthropic.com");
            let bodies = requests.iter().map(|request| request.json().to_string());
            bodies.map(|body| body.matches("Files changed while the user").count()).max().unwrap()
        };
        exec(bed, id, "git status; cat file").ok();
        assert_eq!(notices_after("two"), 0);

        exec(bed, id, "echo by hand > mine").ok();
        let kinds = || {
            let events = bed.json(&format!("session events {id}"));
            Vec::from_iter(events.as_array().unwrap().iter().map(|event| event["type"].to_string()))
        };
        await_value("the checkpoint", kinds, |kinds| {
            let mut later = kinds.iter().skip_while(|kind| !kind.contains("files_changed"));
            later.any(|kind| kind.contains("checkpointed"))
        });
        assert!(bed.events(id, "files_changed")[0]["paths"][0].to_string().ends_with("/mine\""));
        bed.kill_sandboxes();
        bed.await_state(id, "suspended");
        assert_eq!(exec(bed, id, "cat mine").ok(), "by hand\n");
        assert!(bed.berth(&format!("session diff {id}")).ok().contains("+by hand"));
        assert_eq!(["three", "four"].map(notices_after), [1, 1]);
    });
}

#[test]
fn a_silent_stream_does_not_keep_a_session_awake_and_a_turn_does_not_keep_a_person_out() {
    with_berth(|bed| {
        let session = bed.shell("", "true");
        let id = &session.session_id;
        let turn = bed.start_turn(&format!("send {id}"), &format!("{GATE}; cat mine"));
        bed.await_gate(1);
        exec(bed, id, "echo beside > mine").ok();
        bed.open_gate();
        assert_eq!(Turn::parse(Output::wait(turn)).ok(), "beside");
        assert_eq!(bed.events(id, "files_changed")[0]["paths"][0], "/workspace/mine");

        bed.berth("env create brief --idle-timeout 1s").ok();
        let id = &bed.shell("-e brief", "true").session_id;
        bed.await_state(id, "suspended");
        bed.berth(&format!("exec -t {id} -- sleep 1000")).fails_with("sandbox has stopped");
        assert_eq!(bed.await_state(id, "suspended")["suspended_because"], "it was idle");
    });
}

#[test]
fn a_failed_setup_is_looked_into_and_nothing_done_there_is_kept() {
    with_berth(|bed| {
        bed.environment("", "echo half >> /built; test -e /fixed");
        let failed = bed.shell("-e e", "cat /built; ls /fixed");
        let id = &failed.session_id;
        failed.fails_with(125, &format!(": berth shell {id}"));
        eventually("the slot to be free", || bed.sandbox_inits().is_empty().then_some(()));

        let fix = "cat /built; touch /fixed; bash -e /run/berth/setup && echo works\n";
        assert_eq!(bed.berth_with_input(&format!("shell {id}"), fix).ok(), "half\nworks\n");
        let shown = bed.json(&format!("session show {id}"));
        assert_eq!([&shown["state"], &shown["code"]], ["failed", "setup_script_failed"]);
        bed.berth(&format!("send {id} true")).fails_with("berth session retry");
        assert_ne!(bed.berth(&format!("session fork {id}")).status, 0);
        bed.shell("-e e", "true").fails_with(125, "test -e /fixed");

        let echo = Echo::start(bed.command(&format!("exec -i {id} -- cat"), &[]));
        bed.write("setup.sh", "echo whole >> /built");
        bed.berth("env update e --setup-script setup.sh").ok();
        let retried = bed.berth(&format!("session retry {id}"));
        assert!(retried.stdout.starts_with("whole\n"), "{retried:?}");
        assert!(retried.stdout.contains("No such file"), "{retried:?}");
        echo.expect_cut("sandbox has stopped");
    });
}

#[test]
fn streams_pass_nginx_and_a_company_proxy_and_a_dropped_upgrade_is_explained() {
    with_pool("--allow-host a.test", |bed| {
        let folder = bed.scratch.display();
        let passing = Nginx::documented("127.0.0.1:7000");
        let sites = format!(
            "server {{ listen 127.0.0.1:7080; {passing} }}
             server {{ listen 127.0.0.1:7081; location / {{ proxy_pass http://127.0.0.1:7000; }} }}
             server {{ listen 127.0.0.1:7443 ssl http2; {passing}
                 ssl_certificate {folder}/server.crt; ssl_certificate_key {folder}/server.key; }}"
        );
        bed.sh(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a.test \
                -addext subjectAltName=DNS:a.test -addext basicConstraints=CA:FALSE \
                -keyout server.key -out server.crt",
        )
        .ok();
        let _nginx = Nginx::start(bed, &sites, 7443);
        bed.write("proxy.conf", "Port 3128\nListen 127.0.0.1\nBasicAuth user password\n");
        let log = std::fs::File::create(bed.scratch.join("proxy.log")).unwrap();
        let mut company = bed.program("tinyproxy");
        let mut company = company.args(["-d", "-c", "proxy.conf"]).stdout(log).spawn().unwrap();
        eventually("tinyproxy", || std::net::TcpStream::connect("127.0.0.1:3128").ok());

        bed.script("wrapper", r#"export FROM_WRAPPER=yes; exec "$CLAUDE_RUNNER_CLAUDE_BIN" "$@""#);
        let _runner = bed.runner("runner", "--api-url http://127.0.0.1:7080 --exec-path wrapper");
        let session = bed.shell("-e p", "echo $FROM_WRAPPER $PWD");
        let through = |url: &str, id: &str| {
            let mut exec =
                bed.command(&format!("exec {id} -- bash -c"), &["echo $FROM_WRAPPER $PWD"]);
            exec.env("BERTH_URL", url).env("SSL_CERT_FILE", bed.scratch.join("server.crt"));
            exec.envs(
                ["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, "user:password@127.0.0.1:3128")),
            );
            Output::wait(exec.spawn().unwrap())
        };
        assert!(session.ok().starts_with("yes /"));
        for url in ["http://127.0.0.1:7080", "http://a.test:7080", "https://a.test:7443"] {
            assert_eq!(through(url, &session.session_id).ok(), session.output, "{url}");
        }
        let log = std::fs::read_to_string(bed.scratch.join("proxy.log")).unwrap();
        assert!(
            log.contains("CONNECT a.test:7080") && log.contains("CONNECT a.test:7443"),
            "{log}"
        );
        through("http://127.0.0.1:7081", &session.session_id).fails_with("must pass WebSockets");

        let _behind = bed.runner("behind", "--api-url http://127.0.0.1:7081");
        let other = bed.shell("-e p", "true");
        through("http://127.0.0.1:7000", &other.session_id).fails_with("runner cannot connect");
        company.kill().and_then(|()| company.wait()).unwrap();
    });
}
