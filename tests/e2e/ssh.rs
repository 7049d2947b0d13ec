//! SSH into a session, with OpenSSH's own clients.

use crate::bed::{Bed, Output, eventually, with_berth};

/// Writes `ssh.config`. ssh finds its own in the real home folder, whatever `HOME` says.
pub(crate) fn configure(bed: &Bed) {
    bed.write("ssh.config", bed.berth("ssh-config").ok());
}

/// Runs bash with `$H` as the session's host. Nothing may be printed on stderr.
#[track_caller]
fn run(bed: &Bed, id: &str, script: &str) -> String {
    let clients = ["ssh", "scp", "sftp"]
        .map(|name| format!("{name}() {{ command {name} -F ssh.config \"$@\"; }}"));
    let output = bed.sh(&format!("H={id}.berth\n{}\n{script}", clients.join("\n")));
    assert_eq!(output.stderr, "");
    output.ok()
}

#[test]
fn commands_copies_and_forwards_work_with_no_key_and_no_warning() {
    with_berth(|bed| {
        bed.berth("env create e --network custom --allow a.test --env COLOUR=teal").ok();
        let first = bed.shell("-e e", "pwd");
        let (id, folder) = (&first.session_id, first.ok());
        configure(bed);
        let status = "ssh $H 'echo $COLOUR $PWD; echo err >&2; exit 3' 2>&1 | sort || echo $?";
        assert_eq!(run(bed, id, status), "err\nteal /root\n3\n");
        let mut ssh = bed.program("ssh");
        let mut terminal = bed.in_terminal(ssh.args(["-F", "ssh.config", "last.berth"]));
        terminal.see("# ");
        terminal.press("echo $PWD $TERM $(stty size); until [[ $(stty size) = '20 90' ]]; do sleep 0.1; done; exit 5\r");
        terminal.see(&format!("{folder} xterm-256color 30 100"));
        terminal.resize(90, 20);
        assert_eq!(terminal.wait(), 5);

        // A resumed session has another host key. All that follows shares one connection.
        bed.suspend(id);
        let shared = "ControlPath master\nServerAliveInterval 1\nRekeyLimit 1M\n";
        bed.write("ssh.config", format!("{shared}{}", bed.berth("ssh-config").ok()));
        let mut master = bed.program("ssh");
        master.args(
            "-F ssh.config -MN -D 127.0.0.1:1080 -L 127.0.0.1:18080:localhost:8090".split(' '),
        );
        let mut master = master.arg(format!("{id}.berth")).spawn().unwrap();
        eventually("the shared connection", || bed.scratch.join("master").exists().then_some(()));

        // The default image has scp and rsync. The tests' image gets the host's.
        let copies = r#"
            mkdir -p tree/empty; head -c 1M /dev/urandom > 'tree/é x'; chmod 751 'tree/é x'
            touch -d 2020-02-02 'tree/é x'
            scp /usr/bin/scp /usr/bin/rsync $H:/usr/local/bin/
            scp $(ldd /usr/bin/rsync | grep -o '/[^ ]*libpopt[^ ]*') $H:/usr/lib/
            for flag in -s -O; do
                scp $flag -rp tree "$H:~/tree$flag"; scp $flag -rp $H:/root/tree$flag back$flag
                diff -r tree back$flag; stat -c '%a %.10y' back$flag/é*
            done
            ln -s empty tree/link
            rsync -a -e 'ssh -F ssh.config' tree/ $H:synced; rsync -a -e 'ssh -F ssh.config' $H:synced/ back
            diff -r --no-dereference tree back
            printf '@%s\n' 'mkdir d' 'put ssh.config d/a' 'ln -s a d/soft' 'ln d/a d/hard' 'rename d/a d/b' \
                'chmod 600 d/b' 'df' 'ls -l d' 'rm d/hard' | sftp -b - $H | grep -o '^[-l][-rwx]\{9\}'
            ssh $H readlink d/soft
            scp $H:missing . 2>&1 | grep -o 'No such file' || true
        "#;
        let expected =
            "751 2020-02-02\n751 2020-02-02\n-rw-------\n-rw-------\nlrwxrwxrwx\na\nNo such file\n";
        assert_eq!(run(bed, id, copies), expected);

        // A channel whose reader has stalled holds up no other.
        let mut stalled = bed.program("ssh");
        let mut stalled =
            stalled.args(["-F", "ssh.config", &format!("{id}.berth"), "yes"]).spawn().unwrap();
        bed.await_process("yes");

        // As an editor does: a script on stdin starts a server, which is then reached by SOCKS.
        let editor = r#"
            ssh -T $H bash <<< '{ nc -Nl ::1 8080 <<< one & nc -Nl 127.0.0.1 8090 <<< two & } &> /dev/null'
            ssh $H 'until (( $(cat /proc/net/tcp* | grep -c ":1F9[0A] 0*:0000 0A") == 2 )); do sleep 0.1; done'
            curl -s --http0.9 --socks5-hostname 127.0.0.1:1080 http://localhost:8080
            curl -s --http0.9 http://127.0.0.1:18080
            curl -s --socks5-hostname 127.0.0.1:1080 https://a.test --insecure; echo
            curl -s --socks5-hostname 127.0.0.1:1080 http://b.test | grep -o '^berth:'
        "#;
        let seen = run(bed, id, editor);
        assert_eq!(
            seen.split_whitespace().collect::<Vec<_>>().join(" "),
            "one two hello from a.test berth:"
        );
        assert!(bed.web().requests("b.test").is_empty());
        stalled.kill().and_then(|()| stalled.wait()).unwrap();

        // The sandbox gets no way into the user's machine, even if the user asks.
        let agent =
            format!("ssh-agent ssh -F ssh.config -S none -A {id}.berth 'echo x$SSH_AUTH_SOCK'");
        assert_eq!(bed.sh(&agent).ok(), "x\n");
        let reverse = "-S none -o ExitOnForwardFailure=yes -R 9000:127.0.0.1:9000";
        bed.sh(&format!("ssh -F ssh.config {reverse} {id}.berth true"))
            .fails_with("forwarding failed");
        master.kill().unwrap();
        assert_eq!(Output::wait(master).stderr, "");
        bed.sh("ssh -F ssh.config 0123.berth true").fails_with("[session_not_found]");
    });
}
