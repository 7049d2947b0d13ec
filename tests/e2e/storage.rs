//! What a session makes the server store, and a server whose disk is full.

use std::fs;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::bed::{Bed, Disk, Output, Turn, eventually, sealed, with_berth, with_pool};

fn status(bed: &Bed, path: &str) -> String {
    bed.sh(&format!("curl -so /dev/null -w '%{{http_code}}' {}{path}", bed.api().0)).ok()
}

fn database_bytes(bed: &Bed) -> u64 {
    let size = |name| fs::metadata(bed.data_dir().join("control").join(name)).unwrap().len();
    size("berth.db") + size("berth.db-wal")
}

#[test]
fn on_a_disk_that_is_full_to_the_last_byte_sessions_can_be_stopped_and_deleted() {
    sealed(|bed| {
        let disk = Disk::mount(&bed.data_dir(), 1500);
        // Root's sandboxes end if the kernel flushes their images to the full disk, and it chooses
        // when.
        bed.become_ordinary_user(true);
        bed.start(&[]);
        let [busy, idle, archived, last] = [(); 4].map(|()| bed.shell("", "echo work > /work"));
        let waiting = bed.start_turn(&format!("send {}", busy.session_id), "sleep 1001");
        bed.await_process("sleep 1001");

        disk.fill();
        assert_eq!([status(bed, "/healthz"), status(bed, "/readyz")], ["507", "200"]);
        bed.berth("run --agent shell true").fails_with("berth session delete");
        assert!(bed.berth("doctor").stdout.contains("disk is full"));
        let flood = bed.send(&idle, "seq 100000");
        assert!(flood.ok().starts_with("1\n2\n") && !flood.output.contains("100000"));
        bed.await_notice(&idle.session_id, "Output is left out");

        // Whatever the server gives up is taken again before each request.
        disk.fill();
        bed.berth(&format!("session interrupt {}", busy.session_id)).ok();
        assert_ne!(Turn::parse(Output::wait(waiting)).exit_code, Some(0));
        for (action, session) in [("suspend", &idle), ("archive", &archived), ("delete", &busy)] {
            disk.fill();
            bed.berth(&format!("session {action} {}", session.session_id)).ok();
        }
        bed.down();
        disk.fill();
        bed.berth(&format!("session delete {}", last.session_id)).ok();

        disk.empty();
        let reserve = bed.data_dir().join("control/reserve");
        eventually("the reserve", || {
            (fs::metadata(&reserve).unwrap().len() == 64 << 20).then_some(())
        });
        assert_eq!(status(bed, "/healthz"), "200");
        assert_eq!(bed.send(&idle, "cat /work").ok(), "work");
    });
}

#[test]
fn output_costs_about_its_size_and_a_delete_gives_the_space_back() {
    with_berth(|bed| {
        let stored = || {
            let activity = bed
                .sqlite("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
            activity.parse::<u64>().unwrap()
        };
        let before = stored();
        let session = bed.shell(
            "",
            "head -c 2M /dev/urandom > /data; head -c 2M /dev/zero >> /data; md5sum < /data",
        );
        let printed = bed.command("send", &[&session.session_id, "cat /data"]).output().unwrap();
        bed.write("printed", printed.stdout);
        assert_eq!(bed.sh("md5sum < printed").ok().trim_end(), session.ok());
        assert!((2_000_000..2_600_000).contains(&(stored() - before)), "{}", stored() - before);

        bed.berth(&format!("session delete {}", session.session_id)).ok();
        eventually("the space", || (database_bytes(bed) < before + 1_000_000).then_some(()));
    });
}

#[test]
fn a_turn_fails_when_its_files_pass_the_layer_limit() {
    sealed(|bed| {
        bed.start(&[]);
        bed.down();
        bed.up(&["--layer-limit", "1MB"]);
        let session = bed.shell("", "echo small > /small");
        let refused = bed.send(&session, "head -c 2M /dev/urandom > /large; echo done");
        refused.fails_with(125, "--layer-limit");
        assert_eq!(refused.output, "done\n");
        bed.send(&session, "truncate -s 10 /large").ok();
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, "wc -c < /large").ok(), "10");
    });
}

/// Passes requests on to the server, and refuses large ones as nginx does.
async fn limit_bodies(request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    if body.len() > 20_000 {
        return (
            StatusCode::PAYLOAD_TOO_LARGE,
            "<html><title>413 Request Entity Too Large</title></html>",
        )
            .into_response();
    }
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
    let request = client
        .request(head.method, format!("http://127.0.0.1:7000{}", head.uri))
        .headers(head.headers);
    match request.body(body).send().await {
        Ok(answer) => axum::http::Response::from(answer).map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

#[test]
fn behind_a_body_size_limit_output_arrives_whole_and_a_large_checkpoint_says_why_it_fails() {
    with_pool("", |bed| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:7001")).unwrap();
        runtime
            .spawn(axum::serve(listener, axum::Router::new().fallback(limit_bodies)).into_future());
        let line = "self-hosted-runner --environment-secret-file p.secret --base-dir home/runner \
                    --health-port 0";
        let _runner =
            bed.daemon("runner", bed.command(line, &[]).env("BERTH_URL", "http://127.0.0.1:7001"));
        let session = bed.shell("-e p", "seq 30000");
        assert!(session.ok().lines().eq((1..=30_000).map(|line| line.to_string())));
        bed.send(&session, "head -c 100K /dev/urandom > large").fails_with(125, "HTTP 413");
    });
}
