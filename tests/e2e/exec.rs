//! `berth exec` and `berth shell`.

use std::io::{BufRead, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};

use crate::bed::{Bed, GATE, Output, Turn, await_value, with_berth};

fn exec(bed: &Bed, flags: &str, script: &str) -> Child {
    bed.command(&format!("exec {flags} -- bash -c"), &[script]).spawn().unwrap()
}

fn await_first_line(child: &mut Child) {
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
}

fn await_gone(bed: &Bed, program: &str) {
    let is_gone = |lines: &Vec<String>| !lines.iter().any(|line| line.starts_with(program));
    await_value(&format!("{program} to end"), || bed.processes(), is_gone);
}

/// What holds for commands, terminals and SSH on every back end.
pub(crate) fn check(bed: &Bed, id: &str) {
    let output = Output::wait(exec(bed, id, "echo out; echo err >&2; exit 3"));
    assert_eq!((output.status, &*output.stdout, &*output.stderr), (3, "out\n", "err\n"));
    let in_terminal = "echo $TERM $(stty size) $(tty | cut -d/ -f3) > /dev/tty";
    let shown = Output::wait(exec(bed, &format!("-t {id}"), in_terminal)).ok();
    assert_eq!(shown, "xterm-256color 24 80 pts\r\n");
    crate::ssh::configure(bed);
    let there_and_back = format!(
        "scp -F ssh.config ssh.config {id}.berth:/tmp/sent; ssh -F ssh.config {id}.berth cat \
         /tmp/sent | cmp - ssh.config"
    );
    bed.sh(&there_and_back).ok();
}

#[test]
fn a_command_runs_beside_a_turn_as_if_it_were_local() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow a.test --env COLOUR=teal").ok();
        let first = bed.shell("-e e", "mkdir sub; touch plain; pwd");
        let (id, folder) = (&first.session_id, first.ok());
        let turn = bed.start_turn(&format!("send {id}"), &format!("{GATE}; echo done"));
        bed.await_gate(1);

        let look = "echo $COLOUR $PWD; cat; curl -s https://a.test; curl -s https://b.test";
        let seen = Output::wait(exec(bed, &format!("--workdir sub {id}"), look)).ok();
        assert!(seen.starts_with(&format!("teal {folder}/sub\nhello from a.test")), "{seen}");
        assert!(bed.web().requests("b.test").is_empty());
        bed.sh(&format!(
            "head -c 5M /dev/urandom > sent; ./berth exec -i {id} -- tee /dev/stderr < sent > out \
             2> err; cmp sent out; cmp sent err"
        ))
        .ok();
        for (rest, status, cause) in [
            (format!("{id} -- nowhere"), 127, "[command_not_found]"),
            (format!("{id} -- ./plain"), 126, "[command_not_executable]"),
            (format!("--workdir gone {id} -- true"), 125, "has no folder"),
            ("0123 -- true".into(), 125, "[session_not_found]"),
            (id.clone(), 125, "COMMAND"),
        ] {
            assert_eq!(bed.berth(&format!("exec {rest}")).fails_with(cause).status, status);
        }

        // A signal overtakes input that the command does not read.
        let trap = "trap 'exit 9' TERM; echo ready; sleep 701 & wait";
        let mut trapping = bed.command(&format!("exec -i {id} -- bash -c"), &[trap]);
        let zeros = std::fs::File::open("/dev/zero").unwrap();
        let mut trapping = trapping.stdin(zeros).spawn().unwrap();
        await_first_line(&mut trapping);
        kill_process(Pid::from_child(&trapping), Signal::TERM).unwrap();
        assert_eq!(Output::wait(trapping).status, 9);

        // Nothing is left by a client that is killed, or whose reader goes.
        let mut killed = exec(bed, id, "trap '' HUP TERM; set -m; sleep 702 & echo ready; wait");
        await_first_line(&mut killed);
        bed.await_process("sleep 702");
        killed.kill().and_then(|()| killed.wait()).unwrap();
        let mut piped = bed.command(&format!("exec {id} -- yes"), &[]).spawn().unwrap();
        await_first_line(&mut piped);
        // It has a stalled reader now, which stalls nobody else. A service outlives its command.
        assert_eq!(Output::wait(exec(bed, id, "sleep 703 & echo started")).ok(), "started\n");
        drop(piped.stdout.take());
        assert_eq!(piped.wait().unwrap().code(), Some(141));
        await_gone(bed, "yes\0");
        await_gone(bed, "sleep\x00702");
        bed.await_process("sleep 703");

        let mut terminal = bed.in_terminal(&bed.command(
            &format!("exec -it {id} -- bash -c"),
            &["trap 'stty size' WINCH; trap 'exit 130' INT; echo $TERM $(stty size); while :; do sleep 0.1; done"],
        ));
        terminal.see("xterm-256color 30 100");
        terminal.resize(90, 20);
        terminal.see("20 90");
        terminal.press("\x03");
        assert_eq!(terminal.wait(), 130);

        let mut script = bed.command(&format!("shell {id}"), &[]);
        bed.write("script", "echo $COLOUR; exit 4");
        let script = script.stdin(std::fs::File::open(bed.scratch.join("script")).unwrap());
        let output = Output::wait(script.spawn().unwrap());
        assert_eq!((output.status, &*output.stdout), (4, "teal\n"));

        bed.open_gate();
        assert_eq!(Turn::parse(Output::wait(turn)).ok(), "done");
    });
}

/// A link to the server that the test can cut.
struct Relay {
    url: String,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let connections = Arc::<Mutex<Vec<TcpStream>>>::default();
        let (server, kept) = (server.trim_start_matches("http://").to_owned(), connections.clone());
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(&server).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || {
                        let _ = std::io::copy(&mut from, &mut to);
                        to.shutdown(Shutdown::Both)
                    });
                }
                kept.lock().unwrap().push(near);
            }
        });
        Self { url, connections }
    }

    fn cut(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

#[test]
fn a_shell_outlives_its_link_its_client_and_a_checkpoint() {
    with_berth(|bed| {
        let first = bed.shell("", "true");
        let id = &first.session_id;
        let shell =
            |flags: &str| bed.in_terminal(&bed.command(&format!("shell {id} {flags}"), &[]));
        let shells = || bed.json(&format!("shell {id} --list"));
        let (url, token) = bed.api();
        let relay = Relay::to(&url);
        let mut command = bed.command(&format!("shell {id}"), &[]);
        let mut one =
            bed.in_terminal(command.env("BERTH_URL", &relay.url).env("BERTH_TOKEN", token));
        one.see("# ");
        one.press(&format!("name=one; echo $TERM $(stty size); {GATE}; echo after-$name\r"));
        one.see("xterm-256color 30 100");
        bed.await_gate(1);
        relay.cut();
        bed.open_gate();
        one.see("after-one");

        // A checkpoint stops every process for a moment. The job must keep its terminal.
        one.press("sh -c 'printf \"\\033[?1049h\\033[5;5Hfull-%s\" screen; read a; printf \"\\033[?1049lgot-$a\"'\r");
        one.see("full-screen");
        bed.send(&first, "echo changed > file").ok();

        let mut two = shell("--new");
        two.see("Shell 2.");
        assert_eq!(shells()[0]["clients"], 1);
        assert!(shells()[0]["command"].as_str().unwrap().starts_with("sh -c"), "{}", shells());
        two.press("exit 7\r");
        assert_eq!(two.wait(), 7);

        // A client that no longer answers is as good as gone.
        kill_process(Pid::from_child(&one.process), Signal::STOP).unwrap();
        let mut again = shell("");
        again.see("after-one");
        again.see("\x1b[?1049h");
        again.see("full-screen");
        again.press("it\r");
        again.see("got-it");
        again.press("seq 100000 | tail -c 400k; echo end-$name\r");
        let flood = again.see("end-one");
        assert!(
            (50_000..=100_000).step_by(5000).all(|line| flood.contains(&format!("\n{line}\r")))
        );
        again.press("\r~.");
        again.see("--join 1");
        assert_eq!(again.wait(), 0);
        one.process.kill().unwrap();

        let mut ended = shell("--new");
        ended.see("# ");
        ended.press("nohup sleep 704\r");
        bed.await_process("sleep 704");
        bed.berth(&format!("shell {id} --end 2")).ok();
        assert!(ended.wait() > 128);
        await_gone(bed, "sleep\x00704");
        bed.berth(&format!("shell {id} --end 2")).fails_with("[shell_not_found]");

        // Neither a client that reconnects nor a list wakes the session.
        let mut last = shell("--join 1");
        last.see("end-one");
        bed.suspend(id);
        assert_ne!(last.wait(), 0);
        assert_eq!(shells(), serde_json::json!([]));
        assert_eq!(bed.json(&format!("session show {id}"))["state"], "suspended");
        let notices = serde_json::json!(bed.events(id, "notice")).to_string();
        assert!(!notices.contains("SIGTERM"), "{notices}");
    });
}
