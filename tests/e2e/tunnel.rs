//! The tunnel into a session: its streams, who may open them, and what they do to the session.

use berth_protocol::client::{Client, OpenOptions};
use berth_protocol::tunnel::{MAX_SESSION_STREAMS, Stream, StreamRequest, failure_of};
use berth_protocol::{ErrorCode, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::bed::with_berth;

/// Leaves one process that echoes each connection to the IPv6 loopback's port 4000.
const ECHO_SERVER: &str = r#"setsid -f perl -MIO::Socket::IP -e '
    $server = IO::Socket::IP->new(LocalAddr => "[::1]:4000", Listen => 512) or die;
    open READY, ">/run/berth/listening"; $SIG{CHLD} = "IGNORE";
    while ($client = $server->accept) {
        sysread $client, $bytes, 1; push(@held, $client), next if $bytes eq "-";
        unless (fork) { do { print $client $bytes } while sysread $client, $bytes, 65536; exit }
        close $client;
    }' &>/dev/null; until [ -e /run/berth/listening ]; do sleep 0.05; done"#;

async fn connect(client: &Client, id: &str, port: u16) -> Result<Stream, ErrorCode> {
    let opened = client.open_stream(&id.parse().unwrap(), &StreamRequest::Connect { port }).await;
    opened.map_err(|error| error.code())
}

async fn why_cut(mut stream: Stream) -> ErrorCode {
    let error = stream.read_to_end(&mut Vec::new()).await.unwrap_err();
    failure_of(&error).unwrap().code
}

#[test]
fn streams_reach_a_port_for_the_owner_alone_and_end_with_their_token_or_sandbox() {
    with_berth(|bed| {
        bed.write("start.sh", ECHO_SERVER);
        bed.berth("env create e --start-script start.sh").ok();
        let id = &bed.shell("-e e", "true").session_id;
        let (url, token) = bed.api();
        let client_with = |token: &str| Client::new(&url, Secret::new(token)).unwrap();
        let (owner, member) = (client_with(&token), client_with(&bed.member("member@a.test")));
        let made = bed.json("token create laptop");
        let laptop = client_with(made["token"].as_str().unwrap());

        tokio::runtime::Runtime::new().unwrap().block_on(async {
            assert_eq!(connect(&owner, id, 4001).await.err(), Some(ErrorCode::PortNotListening));
            assert_eq!(connect(&member, id, 4000).await.err(), Some(ErrorCode::SessionNotFound));
            bed.berth(&format!("session share {id}")).ok();
            assert_eq!(connect(&member, id, 4000).await.err(), Some(ErrorCode::SessionReadOnly));

            // Nobody reads this one's echo.
            let mut stalled = connect(&owner, id, 4000).await.unwrap();
            let stalled = tokio::spawn(async move {
                let error = tokio::io::copy(&mut tokio::io::repeat(1), &mut stalled).await;
                (error.is_err(), stalled)
            });
            let sent: Vec<_> = (0..8_000_000_u32).map(|index| (index % 251) as u8).collect();
            let (mut reader, mut writer) =
                tokio::io::split(connect(&owner, id, 4000).await.unwrap());
            let mut received = Vec::new();
            let write = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
            tokio::try_join!(write, reader.read_to_end(&mut received)).unwrap();
            assert!(received == sent);
            assert_eq!(bed.turn(&format!("send {id}"), "echo beside").ok(), "beside");
            stalled.abort();

            let mut revoked = connect(&laptop, id, 4000).await.unwrap();
            revoked.write_all(b"-").await.unwrap();
            bed.berth(&format!("token revoke {}", made["token_id"].as_str().unwrap())).ok();
            assert_eq!(why_cut(revoked).await, ErrorCode::Unauthenticated);

            let mut open = Vec::new();
            let refusal = loop {
                match connect(&owner, id, 4000).await {
                    Ok(mut stream) => {
                        stream.write_all(b"-").await.unwrap();
                        open.push(stream);
                    }
                    Err(code) => break code,
                }
            };
            assert_eq!(refusal, ErrorCode::StreamLimitReached);
            // The streams from above may not have closed yet.
            assert!((MAX_SESSION_STREAMS - 3..=MAX_SESSION_STREAMS).contains(&open.len()));

            bed.suspend(id);
            assert_eq!(why_cut(open.remove(0)).await, ErrorCode::SandboxStopped);
            let (session, request) = (id.parse().unwrap(), StreamRequest::Connect { port: 4000 });
            let asleep = OpenOptions { may_wake: false, ..OpenOptions::default() };
            let refusal = owner.open_stream_with(&session, &request, asleep).await.err().unwrap();
            assert_eq!(refusal.code(), ErrorCode::SessionNotRunning);
            connect(&owner, id, 4000).await.unwrap();
            assert_eq!(bed.json(&format!("session show {id}"))["state"], "idle");
            bed.berth(&format!("session archive {id}")).ok();
            assert_eq!(connect(&owner, id, 4000).await.err(), Some(ErrorCode::SessionArchived));
        });
        let audit = bed.berth("audit").ok();
        let has_entry = |parts: [&str; 2]| {
            audit
                .lines()
                .any(|line| line.contains("/stream") && parts.iter().all(|it| line.contains(it)))
        };
        assert!(has_entry(["connect to port 4000", made["token_id"].as_str().unwrap()]), "{audit}");
        assert!(has_entry(["member@a.test", "403"]), "{audit}");
    });
}
