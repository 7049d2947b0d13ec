//! `berth cp`, `berth forward`, and the ports that a session has.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::bed::{Bed, Output, await_value, eventually, with_berth, with_pool};

const DESCRIBE: &str = "find . -printf '%p %y %m %n %T@ %l\\n' | sort | cat -v; cksum big";

#[test]
fn files_are_copied_both_ways_and_a_stopped_copy_damages_nothing() {
    with_berth(|bed| {
        let session = bed.shell("", "true");
        let id = &session.session_id;
        bed.sh(r"mkdir -p app/sub; cd app; seq 900000 >big; ln big sub/hard; ln -s ../big sub/soft
                 echo a >$'-odd\n\xff'; chmod 751 sub")
            .ok();
        let original = bed.sh(&format!("cd app; {DESCRIBE}")).ok();
        bed.berth(&format!("cp app {id}:")).ok();
        assert_eq!(bed.send(&session, &format!("cd app; {DESCRIBE}")).output, original);

        // The copy wakes the session.
        bed.send(&session, "mkdir more; mkfifo more/pipe; cp /bin/true more; chmod 6755 more/true")
            .ok();
        bed.suspend(id);
        bed.berth(&format!("cp {id}:app/. back")).ok();
        assert_eq!(bed.sh(&format!("cd back; {DESCRIBE}")).ok(), original);
        assert_eq!(bed.json(&format!("cp {id}:/workspace/more ."))["skipped"], 1);
        assert_eq!(bed.sh("stat -c '%n %a' more/*").ok(), "more/true 755\n");

        let piped = format!(
            "./berth cp -L {id}:app/sub/soft - | ./berth cp - {id}:/tmp
             ./berth cp {id}:/tmp/soft - | tar -xO | cmp - app/big"
        );
        bed.sh(&piped).ok();
        bed.berth(&format!("cp {id}:missing .")).fails_with("[file_not_found]");
        bed.berth(&format!("cp app {id}:app/big")).fails_with("the source is a folder");
        let member = bed.member("member@a.test");
        bed.berth(&format!("session share {id}")).ok();
        bed.berth_as(&member, &format!("cp {id}:app ."), &[]).fails_with("[session_read_only]");

        // An archive that stalls halfway through its file, until Ctrl-C.
        let mut copy =
            bed.command(&format!("cp - {id}:app"), &[]).stdin(Stdio::piped()).spawn().unwrap();
        bed.sh("mkdir new; seq 2 900000 >new/big; tar -cf new.tar -C new big").ok();
        let archive = std::fs::read(bed.scratch.join("new.tar")).unwrap();
        let mut stdin = copy.stdin.take().unwrap();
        stdin.write_all(&archive[..archive.len() / 2]).unwrap();
        let drafts = || bed.send(&session, "ls -A app | grep -c berth-cp; true").output;
        await_value("half of the file", drafts, |count| count == "1\n");
        rustix::process::kill_process(Pid::from_child(&copy), Signal::INT).unwrap();
        Output::wait(copy).fails_with("incomplete");
        await_value("the half to be removed", drafts, |count| count == "0\n");
        assert!(original.ends_with(&bed.send(&session, "cd app; cksum big").output));
    });
}

/// Answers each connection, once it has read it all, with the number of its bytes.
const COUNTER: &str = r#"perl -MIO::Socket::IP -e '
    $server = IO::Socket::IP->new(LocalHost => "::1", LocalPort => 4000, Listen => 5, ReuseAddr => 1) or die $@;
    while ($client = $server->accept) { local $/; print $client length <$client>; close $client }' &"#;

#[track_caller]
fn await_ports(bed: &Bed, id: &str, expected: &[u16]) {
    let ports = || {
        let listed = bed.json(&format!("session ports {id}"));
        listed.as_array().unwrap().iter().map(|one| one["port"].clone()).collect::<Vec<_>>()
    };
    await_value("the ports", ports, |ports| json!(ports) == json!(expected));
}

#[test]
fn a_forwarded_port_half_closes_and_outlives_a_suspension() {
    with_berth(|bed| {
        bed.write("start.sh", COUNTER);
        bed.berth("env create e --start-script start.sh").ok();
        let id = &bed.shell("-e e", "true").session_id;
        await_ports(bed, id, &[4000]);
        let url = format!("http://4000-{}.localhost:", id.trim_start_matches("session_"));
        assert!(bed.berth(&format!("session ports {id}")).ok().contains(&url));

        let mut forward =
            bed.command(&format!("forward {id} 5000:4000 4001"), &[]).spawn().unwrap();
        let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
        assert!(lines.next().unwrap().unwrap().contains("127.0.0.1:5000"));
        let count = |port: u16| {
            let (mut socket, mut answer) =
                (TcpStream::connect(("127.0.0.1", port))?, String::new());
            socket.write_all(&vec![0; 3_000_000])?;
            socket.shutdown(Shutdown::Write)?;
            socket.read_to_string(&mut answer).map(|_| answer)
        };
        assert_eq!(count(5000).unwrap(), "3000000");
        assert!(count(4001).is_err(), "nothing listens there");
        bed.berth(&format!("forward {id} 5000")).fails_with("[listen_failed]");

        bed.suspend(id);
        await_ports(bed, id, &[]);
        assert_eq!(bed.json(&format!("session show {id}"))["state"], "suspended");
        assert_eq!(eventually("the server to be back", || count(5000).ok()), "3000000");

        bed.berth(&format!("session archive {id}")).ok();
        assert!(count(5000).is_err());
        Output::wait(forward).fails_with("[session_archived]");
    });
}

#[test]
fn without_a_sandbox_only_the_sessions_own_ports_have_previews() {
    with_pool("--public-url http://127.0.0.1:7000 --preview-domain p.test", |bed| {
        let runner = bed.runner("runner", "");
        let neighbour = TcpListener::bind("127.0.0.1:4100").unwrap();
        neighbour.set_nonblocking(true).unwrap();
        let server = r#"perl -MIO::Socket::IP -e '
            $server = IO::Socket::IP->new(LocalHost => "127.0.0.2", LocalPort => 4000, Listen => 5);
            while ($client = $server->accept) {
                1 until <$client> eq "\r\n"; print $client "HTTP/1.0 200 OK\r\n\r\nmine"; close $client
            }' >/dev/null 2>&1 &"#;
        let id = &bed.shell("-e p", server).session_id;
        await_ports(bed, id, &[4000]);
        let visit = |port: u16| {
            let link = bed.berth(&format!("session preview {id} {port}")).ok();
            bed.sh(&format!("curl -sL -b '' --connect-to ::127.0.0.1: '{}'", link.trim())).ok()
        };
        assert_eq!(visit(4000), "mine");
        assert!(visit(4100).contains("Nothing listens on port 4100"));
        assert!(neighbour.accept().is_err());
        runner.stop();
    });
}
